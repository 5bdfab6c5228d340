#!/bin/sh
# Stands in for `helm diff upgrade`. It makes only the helm calls that a diff cannot do without,
# which are fewer than helm-diff's, so it errs in helmfile's favour.
[ "$2" != --allow-unreleased ] || shift
release=$2 chart=$3 inputs=--dry-run=server
shift 3
for word; do
  case $previous in --values | --set) inputs="$inputs $previous=$word" ;; esac
  previous=$word
done
if deployed=$("$HELM_BIN" get manifest "$release" 2>/dev/null); then
  deployed="$deployed
$("$HELM_BIN" get hooks "$release")"
  inputs="$inputs --is-upgrade"
fi
# shellcheck disable=SC2086
wanted=$("$HELM_BIN" template "$release" "$chart" $inputs) || exit 1
content() { printf '%s\n' "$1" | grep -Ev '^(---|#|$)' | sort; }
[ "$(content "$deployed")" = "$(content "$wanted")" ] || exit 2
