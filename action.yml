name: Install orch
description: Downloads the static binary of orch, checks it, and puts it on PATH. It needs a Linux runner with helm.

inputs:
  version:
    description: A release, such as v0.2.0. By default the version at the tag or commit that `uses` names.

runs:
  using: composite
  steps:
    - shell: bash
      env:
        VERSION: ${{ inputs.version }}
        REPOSITORY: ${{ github.action_repository || github.repository }}
      run: |
        if [ "$(uname -s)" != Linux ]; then
          echo "::error::orch has a binary only for Linux. Build it with cargo install."
          exit 1
        fi
        version=${VERSION:-$(sed -n '/^version = /{s/.*"\(.*\)"/\1/p;q}' "$GITHUB_ACTION_PATH/Cargo.toml")}
        tag=v${version#v}
        archive=orch-$tag-linux-$(uname -m).tar.gz
        cd "$(mktemp -d "$RUNNER_TEMP/orch.XXXXXX")"

        for file in "$archive" "$archive.sha256"; do
          curl --fail --silent --show-error --location --retry 3 --output "$file" \
            "$GITHUB_SERVER_URL/$REPOSITORY/releases/download/$tag/$file"
        done
        sha256sum --check --strict "$archive.sha256"

        mkdir bin
        tar --extract --file "$archive" --directory bin --strip-components 1 "${archive%.tar.gz}/orch"
        echo "$PWD/bin" >> "$GITHUB_PATH"
