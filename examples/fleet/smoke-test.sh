#!/bin/sh
# The canary's gate. A status other than zero stops the rollout.
exec kubectl --context east --namespace web rollout status deployment/web --timeout 60s
