#!/usr/bin/env bash
# Writes profiles/reference/ again: all of it, or the parts that the arguments name.
# The work is kept in build/reference/, so a second call goes on where the first stopped.
# OMNIFLEX_EDGE_DATA saves downloading USPS, MNIST and Fashion-MNIST.
set -euo pipefail
root="$(cd "$(dirname "$0")/.." && pwd)"
out="$root/profiles/reference"
mkdir -p "$root/build/reference"
cd "$root/build/reference"

profile() {
    omniflex-edge profile --device cpu --out "$out/profile"
}

cortex-m() {
    python "$root/benchmarks/c_library.py" --reference
}

study() {
    local whole=(--dataset digits --dataset usps)
    local graph_only=(--dataset mnist --dataset fashion-mnist --model omnivig)
    # Train on every core, and time afterwards on one.
    omniflex-edge study --out study "${whole[@]}" --jobs "$(nproc)" --skip latency
    omniflex-edge study --out study "${graph_only[@]}" --jobs "$(nproc)" --skip latency
    omniflex-edge study --out study "${whole[@]}"
    omniflex-edge study --out study "${graph_only[@]}"
    cp study/*.{html,json,csv,png} "$out/study/"
}

fit_one() {
    local name=$1 dataset=$2
    shift 2
    omniflex-edge fit --dataset "$dataset" --max-latency 100ms --out "$name" "$@"
    python "$root/benchmarks/fit_against_stock.py" "$name" --dataset "$dataset"
    mkdir -p "$out/fit/$name"
    cp "$name"/{fit.json,fit.md,fit.png,stock.json} "$out/fit/$name/"
}

fit() {
    local photos="${OMNIFLEX_EDGE_SHARED:?must name the folder that holds photos/}/photos"
    mkdir -p photos
    cp -r --no-preserve=mode "$photos"/{flowers,signs} photos/
    cp -rT photos/flowers photos/flowers-all
    cp -rT --no-preserve=mode "$photos/flowers-more" photos/flowers-all/train
    fit_one flowers photos/flowers --target stm32f446
    fit_one signs photos/signs --target stm32f446
    fit_one flowers-all photos/flowers-all --target stm32h743 --max-ram 64KiB
    fit_one mnist mnist --target nrf52840
    fit_one fashion-mnist fashion-mnist --target nrf52840
}

[ $# -gt 0 ] || set -- profile cortex-m study fit
for part in "$@"; do
    case "$part" in
    profile | cortex-m | study | fit) "$part" ;;
    *) echo "There is no part '$part': choose from profile, cortex-m, study, fit." >&2 && exit 2 ;;
    esac
done
