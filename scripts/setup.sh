# Sourced by the other scripts. Moves to the top of the checkout, and sets up what they ask for.
# shellcheck shell=sh

cd "$(dirname "$0")/.." || exit 2
unset PYTHONDONTWRITEBYTECODE # or each of the many processes that are started compiles the source again

fail() {
    printf '%s\n' "$@" >&2
    exit 2
}

find_python() {
    for candidate in ${PYTHON:+"$PYTHON"} python3 python3.14 python3.13 python3.12 python3.11; do
        if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$candidate"
            return
        fi
    done
    fail "Python 3.11 or later is needed. Install it, or set PYTHON to its path."
}

# use_environment [EXTRA]: make .venv, install the project into it if pyproject.toml has changed, and put it on PATH.
use_environment() {
    if [ ! -x .venv/bin/pip ]; then
        python=$(find_python) || exit 2
        echo "Making a Python environment in .venv" >&2
        "$python" -m venv .venv >&2 ||
            fail "Python could not make an environment. On Debian or Ubuntu: sudo apt-get install python3-venv"
    fi
    stamp=.venv/installed${1:+-$1}
    wanted=$(pwd && cat pyproject.toml)
    if [ "$wanted" != "$(cat "$stamp" 2>/dev/null)" ]; then
        echo "Installing allocator and its dependencies into .venv" >&2
        .venv/bin/python -m pip install --quiet --disable-pip-version-check --editable ".${1:+[$1]}" >&2 ||
            fail "pip could not install the dependencies; its reason is above."
        printf '%s\n' "$wanted" >"$stamp"
    fi
    PATH=$PWD/.venv/bin:$PATH
}

has() {
    case $1 in
    java) java -version 2>&1 | grep -Eq 'version "(1[7-9]|[2-9][0-9])' ;;
    *) command -v "$1" >/dev/null ;;
    esac
}

debian_package() {
    case $1 in
    java) echo default-jre-headless ;;
    mvn) echo maven ;;
    *) echo "$1" ;;
    esac
}

# use_programs NAME...: as root, install the missing ones with apt; otherwise say what to install.
use_programs() {
    missing='' packages=''
    for name in "$@"; do
        has "$name" || missing="$missing $name" packages="$packages $(debian_package "$name")"
    done
    [ -n "$missing" ] || return 0
    if [ "$(id -u)" != 0 ] || ! has apt-get; then
        fail "These programs are missing from PATH (java must be 17 or later):$missing" \
            "On Debian or Ubuntu: sudo apt-get install$packages"
    fi
    echo "Installing with apt:$packages" >&2
    apt-get update -qq >&2 || true # one dead source need not stop us: the install says if it matters
    # shellcheck disable=SC2086 # a list of words
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends $packages >&2 ||
        fail "apt could not install:$packages"
    for name in $missing; do
        has "$name" || fail "$name is still missing or too old (java must be 17 or later): put a newer one on PATH."
    done
}
