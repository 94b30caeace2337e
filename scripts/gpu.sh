#!/usr/bin/env bash
# The GPU tests and benchmarks, also for a machine that has PyTorch but no network.
#
#   scripts/gpu.sh wheels [PYTHON]   with a network: put the smaller dependencies in .whl/
#   scripts/gpu.sh [first]           on the GPU: the stages tests, speed, profile and compiled-speed
#   scripts/gpu.sh second            then: compiled-tests, datasets, half-speed and attention
#   scripts/gpu.sh third             then: backbone-tests, step-tests and backbones
#   scripts/gpu.sh STAGE...          only those stages
#
#   --out FOLDER   where outcomes.txt, figures.md and log.txt grow; outputs/gpu by default
#   --emulate      on tests/emulator, with longer limits, and benchmarks that measure nothing
#
# Each stage has a time limit, and those of one command add up to less than ten minutes. A stage
# that fails does not stop the others, but makes the exit code 1.
set -uo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)

if [[ ${1:-} == wheels ]]; then
    exec python3 "$root/scripts/wheels.py" "${@:2}"
fi

declare -A seconds=(
    [tests]=140 [speed]=130 [profile]=60 [compiled-speed]=200
    [compiled-tests]=250 [datasets]=150 [half-speed]=80 [attention]=50
    [backbone-tests]=200 [step-tests]=120 [backbones]=250
)
out=$root/outputs/gpu device=cuda python=(python3 -m) short=() stages=()
while (($#)); do
    case $1 in
        --out) out=${2:?--out needs a folder} && shift ;;
        --emulate)
            device=emulator python=(python3 -m tests.emulator) short=(--short --rounds 1)
            export PYTEST_PLUGINS=tests.emulator
            ;;
        first) stages+=(tests speed profile compiled-speed) ;;
        second) stages+=(compiled-tests datasets half-speed attention) ;;
        third) stages+=(backbone-tests step-tests backbones) ;;
        *)
            if [[ -z ${seconds[$1]:-} ]]; then
                echo "There is no stage $1. Choose first, second, third, or from: ${!seconds[*]}" >&2
                exit 2
            fi
            stages+=("$1")
            ;;
    esac
    shift
done
((${#stages[@]})) || stages=(tests speed profile compiled-speed)
mkdir -p "$out" && out=$(cd "$out" && pwd) && cd "$root" || exit
export PYTHONUNBUFFERED=1

# A run that is training only saves at an interrupt, so a kill follows.
limited() { timeout --signal=INT --kill-after=5 "$limit" "$@"; }
tests() { limited python3 -m pytest -q -rfE --tb=short --durations=3 -m gpu "${workers[@]}" "$@"; }
benchmark() {
    limited "${python[@]}" benchmarks --device cuda "$@" "${short[@]}" | tee -a "$out/figures.md"
}

stage() {
    case $1 in
        tests)
            # Collecting the other files would need packages that the machine may lack.
            mapfile -t files < <(grep -rl --include='test_*.py' 'mark.gpu\|import CUDA' tests |
                grep -v 'gpu/test_\(compiled\|datasets\|backbones\|memory\|steps\)' | sort)
            tests "${files[@]}"
            ;;
        speed) benchmark ptb bilstm --also trainer.deterministic=false ;;
        profile) benchmark steps ;;
        compiled-speed) benchmark ptb bilstm --rounds 1 --also trainer.compile=true ;;
        compiled-tests) tests tests/gpu/test_compiled.py ;;
        datasets) tests tests/gpu/test_datasets.py ;;
        half-speed)
            benchmark ptb bilstm --rounds 1 --also "trainer.deterministic=false trainer.precision=bf16"
            ;;
        attention) benchmark attention ;;
        backbone-tests) tests tests/gpu/test_backbones.py tests/gpu/test_memory.py ;;
        step-tests) tests tests/gpu/test_steps.py ;;
        backbones) benchmark backbones ;;
    esac
}

prepare() {
    if [[ -d .whl && $device == cuda ]]; then
        python3 -m pip install --quiet --no-index --no-deps --no-compile --target "$site" .whl/*.whl || return
    fi
    local imports=torch
    [[ $device == cuda ]] || imports="tests.emulator, torch"
    python3 -c "import $imports; print(torch.__version__, 'on', torch.ones(1, device='cuda').device)"
}

# Runs a command, and records how it ended under the given name.
record() {
    local name=$1 began=$SECONDS code outcome
    echo "== $name" | tee -a "$out/log.txt"
    "${@:2}" 2>&1 | tee -a "$out/log.txt"
    code=${PIPESTATUS[0]}
    case $code in
        0) outcome=passed ;;
        124 | 137) outcome="ran out of time or was killed" ;;
        *) outcome="failed with code $code" ;;
    esac
    echo "$name on $device: $outcome, after $((SECONDS - began)) s" | tee -a "$out/outcomes.txt"
    return "$code"
}

site=$(mktemp -d)
trap 'rm -rf "$site"' EXIT
export PYTHONPATH=$site${PYTHONPATH:+:$PYTHONPATH}
# Without a device the tests would skip, and seem to pass.
record set-up prepare || exit 1
# Tiny runs leave the card idle, so tests share it. nproc counts no more than OMP_NUM_THREADS.
workers=() count=$(($(nproc) / 2))
if ((count > 1)) && python3 -c "import xdist" 2> /dev/null; then
    workers=(-n $((count < 8 ? count : 8)))
fi

failed=0
for name in "${stages[@]}"; do
    limit=${seconds[$name]}
    [[ $device == cuda ]] || limit=$((5 * limit))
    record "$name" stage "$name" || failed=1
done
echo && cat "$out/outcomes.txt"
exit $failed
