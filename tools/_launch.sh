# Sourced by dist_train.sh and dist_test.sh: launch RANKS COMMAND [ARGUMENT...]
launch() {
    local ranks=$1 command=$2 tools
    tools=$(dirname "${BASH_SOURCE[0]}")
    shift 2
    if [[ ! $ranks =~ ^([1-9][0-9]*|gpu|auto)$ ]]; then
        echo "error: GPUS is the number of processes on this node, got '$ranks'" >&2
        exit 2
    fi
    # Outside any environment, use the one that make built.
    local python=python
    if [[ -z ${VIRTUAL_ENV:-}${CONDA_PREFIX:-} && -x $tools/../.venv/bin/python ]]; then
        python=$tools/../.venv/bin/python
    fi
    exec "${PYTHON:-$python}" -m mmseg_hyp.cli.launch \
        --nnodes="${NNODES:-1}" --node-rank="${NODE_RANK:-0}" --nproc-per-node="$ranks" \
        --master-addr="${MASTER_ADDR:-127.0.0.1}" --master-port="${PORT:-29500}" \
        "$tools/$command.py" --launcher pytorch "$@"
}
