#!/usr/bin/env bash
set -euo pipefail
if (($# < 2)); then
    echo "usage: [NNODES=1 NODE_RANK=0 MASTER_ADDR=127.0.0.1 PORT=29500] $0 CONFIG GPUS [train.py's flags]" >&2
    exit 2
fi
source "$(dirname "$0")/_launch.sh"
launch "$2" train "$1" "${@:3}"
