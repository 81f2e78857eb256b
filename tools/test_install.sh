#!/usr/bin/env bash
# Installs ctmc in each way that users do, and runs the main job outside the checkout.
#
#   test_install.sh [path] [git] [crate] [wheel]      all four by default
#
# The git URL installs the last commit. The copies that must be compiled again are not optimised, to save time.
set -euo pipefail
cd "$(dirname "$0")/.."
checkout=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

main_job() (
    mkdir "$work/job" && cd "$work/job"
    "$1" examples queue > queue.sm
    "$1" generate queue.sm -c lines=2,agents=1,arrival=0.25 -o queue.ctmc
    "$1" solve --steady-state queue.ctmc | grep -E '^full +0\.33333'
    "$1" transient -t 1,10,1000 queue.ctmc | grep -E '^1000 +0\.33333'
    rm -r "$work/job"
)

install_with_cargo() {
    cargo install --quiet --locked --force --root "$work/cargo" --target-dir "$checkout/target" "$@"
    main_job "$work/cargo/bin/ctmc"
}

install_copy() {
    # A profile of its own would rebuild every dependency, so this one shares the release folder,
    # and the optimised command is put back afterwards.
    install_with_cargo --config profile.release.package.ctmc.opt-level=0 "$@"
    cargo build --quiet --release
}

for way in ${@:-path git crate wheel}; do
    echo "installing from: $way"
    case $way in
    path) install_with_cargo --path . ;;
    git) install_copy --git "file://$checkout" --rev "$(git rev-parse HEAD)" ctmc ;;
    crate)
        cargo package --quiet --allow-dirty --no-verify -p ctmc --target-dir "$work"
        tar -xzf "$work"/package/ctmc-*.crate -C "$work"
        install_copy --path "$work"/ctmc-*/
        ;;
    wheel)
        python3 -m venv "$work/python"
        PATH=$work/python/bin:$PATH
        CARGO_PROFILE_RELEASE_OPT_LEVEL=0 CARGO_TARGET_DIR=$checkout/target/wheel pip wheel -q --no-deps -w "$work" .
        pip install -q --no-compile "$work"/ctmc_solver-*.whl
        main_job "$work/python/bin/ctmc"
        cd "$work"
        python -c 'import ctmc_solver; assert abs(ctmc_solver.steady_state([[0, 1], [3, 0]]).distribution[0] - 0.75) < 1e-6'
        pip install -q --no-compile mypy pytest scipy
        python -m mypy.stubtest ctmc_solver._native
        cp -r "$checkout/bindings/python/tests" .
        timeout 300 pytest -q tests
        cd "$checkout"
        ;;
    *) echo "unknown way: $way" >&2; exit 2 ;;
    esac
done
