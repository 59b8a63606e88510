#!/bin/sh
# Installs the benchmark's peers into one folder, without root. A peer whose installer (pip, npm,
# micromamba or apt) is missing or fails is named at the end, and the benchmark runs without it.
set -u
mkdir -p "${1:?usage: install_peers.sh FOLDER}" && cd "$1" || exit

in_venv() { python3 -m venv "$1" && "$1/bin/pip" install --quiet "$2"; }
from_debian() { apt-get download "$1" && dpkg --extract "$1"_*.deb debian && rm "$1"_*.deb; }

missing=
in_venv swerex 'swe-rex==1.4.*' || missing="$missing SWE-ReX"
in_venv supervisor 'supervisor==4.3.*' || missing="$missing supervisor"
npm install --prefix codex @openai/codex@0.177 || missing="$missing Codex"
micromamba create --yes --quiet --prefix "$PWD/pueue" --channel conda-forge pueue=4.0 ||
    missing="$missing pueue"
from_debian task-spooler || missing="$missing task-spooler"
from_debian parallel || missing="$missing parallel"
from_debian conmon || missing="$missing conmon"

echo "Run the benchmark with PEERS_ROOT=$PWD"
[ -z "$missing" ] || { echo "Not installed:$missing" >&2; exit 1; }
