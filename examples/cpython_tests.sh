#!/bin/bash
# Runs CPython's test modules through a pool, and records each attempt in PostgreSQL.
# docs/queues.md walks through it. It needs brood, initdb, postgres and psql on the PATH.
#
#     examples/cpython_tests.sh [MODULE...]
set -eu
modules=("$@")
[ $# -gt 0 ] || modules=(test_{abc,base64,bisect,bool,calendar,cmath,colorsys,copy,csv,dataclasses}
    test_{dict,difflib,enum,fnmatch,fractions,glob,heapq,html,ipaddress,list,operator,shlex}
    test_{string,textwrap})

work=$(mktemp -d)
export BROOD_HOME=$work/brood PGHOST=$work/db PGUSER=rig PGDATABASE=postgres
trap 'brood stop --force; rm -rf "$work"' EXIT
cd "$work"
mkdir db
user=()
if [ "$(id -u)" = 0 ]; then # PostgreSQL refuses to run as root
    chmod 711 . && chown nobody db
    user=(setpriv --reuid=nobody --regid=nogroup --clear-groups)
fi
"${user[@]}" initdb --username=rig --auth=trust --no-sync db >/dev/null

# One attempt at one module. Three modules are made to misbehave, as some do in any large suite.
cat >attempt.sh <<'END'
set -e
sql() { psql -qAt -v module="$module" <<<"$1"; }
module=$1
number=$(sql "INSERT INTO attempts VALUES (:'module');
              SELECT count(*) FROM attempts WHERE module = :'module'")
case $module:$number in
    test_csv:[12]) echo "a flaky failure" >&2; exit 1 ;;
    test_glob:1 | test_heapq:*) sleep 1000 ;;
esac
python3 -m test "$module"
END

BROOD_SESSION=$(brood session open cpython)
export BROOD_SESSION
brood pool set tests 2
db=$(brood spawn -t postgres --ready-pattern 'ready to accept connections' \
    "${user[@]}" postgres -D db -k "$PGHOST" -c listen_addresses=)
schema=$(brood spawn -t schema --after "$db" psql -qc 'CREATE TABLE attempts (module text)')
tests=()
for module in "${modules[@]}"; do
    tests+=("$(brood spawn -t "$module" --pool tests --after "$db" --after "$schema" \
        --retries 2 --time-limit "${TIME_LIMIT:-10s}" bash attempt.sh "$module")")
done

brood first-settled "${tests[${#tests[@]} / 2]}" >/dev/null
brood pool list
echo "Killing the engine"
kill -9 "$(brood status --json | python3 -c 'import json; print(json.loads(input())["pid"])')"

brood await "${tests[@]}" >tests.log 2>&1 || true
echo "PostgreSQL counted $(psql -Atc 'SELECT count(*) FROM attempts') attempts"
brood session close
brood history --summary --text attempt.sh
