#!/usr/bin/env bash
set -euo pipefail
if (($# < 3)); then
    echo "usage: [NNODES=1 NODE_RANK=0 MASTER_ADDR=127.0.0.1 PORT=29500] $0 CONFIG CHECKPOINT GPUS [test.py's flags]" >&2
    exit 2
fi
source "$(dirname "$0")/_launch.sh"
launch "$3" test "$1" "$2" "${@:4}"
