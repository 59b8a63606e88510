"""The verb table. Parsing, help and completion all follow from it."""

from brood.cli import grammar as g
from brood.cli.grammar import OneOf, Operand, Option, Verb
from brood_common.text import parse_duration, parse_size

EVERYWHERE = (
    Option("-s --session NAME", "the session (default: $BROOD_SESSION, else `default`)"),
    Option("--json", "print the engine's answer as JSON"),
    Option("-h --help", "show this help"),
)
VERSION = Option("--version", "show the version")

_ID = Operand("ID", "id", g.worker_id)
_IDS = Operand("ID…", "ids", g.worker_id)
_COMMAND = Operand("COMMAND…", "command", command=True)
_NAME = Operand("[NAME]", "name", g.text)

_TITLE = Option("-t --title TITLE", "one line that names it in rows and notices")
_DEADLINE = Option("--deadline D", "stop the work after this long", parse_duration)
_TIMEOUT = Option("--timeout D", "give up waiting (status 75); harms nothing", parse_duration)
_KEY = Option("--key KEY", "a repeat with this key does nothing twice")
_BY = Option("--by WHO", "act from outside the session, and so claim nothing")
_CLEAN = Option("--clean", "as a terminal would leave it: no colours or redraws")
_CLAIMED = Option("-a --all", "with the claimed ones that are still stored")
_ALL_SESSIONS = Option("-A --all-sessions", "of every session")
_FILTERS = (
    _ALL_SESSIONS,
    Option("--failed", "only those that ended, and did not succeed"),
    Option("--text TEXT", "only those with this in their title or command, in any case"),
    Option("--meta JSON", "only those whose meta has these members", g.json_object),
    Option("-q --quiet", "print only their ids"),
)
_ENVIRONMENT = (
    Option("--cwd DIR", "run in this directory", str),
    Option("-e --env K=V", "set a variable", g.variable, repeated=True),
    Option("--unset K", "remove a variable", repeated=True),
    Option("--umask MODE", "in octal", g.umask),
)
_WORKER = (
    _TITLE,
    _DEADLINE,
    *_ENVIRONMENT,
    Option("--merge", "send stderr into stdout"),
    Option("--memory SIZE", "fail it if its whole tree uses more, such as 2G", parse_size),
    Option("--meta JSON", "your own data, shown in rows and events", g.json_value),
    _KEY,
    Option("--tether PID", "cancel it when this process ends", g.count),
    Option("--pool NAME", "wait until fewer than this pool's jobs run"),
    Option("--priority N", "among those that wait, higher starts first (default: 0)", g.integer),
    Option("--after ID", "start once it has succeeded, or is ready", g.worker_id, repeated=True),
    Option("--retries N", "after a failure, run it again up to this many times", g.count),
    Option("--time-limit D", "stop each attempt this long after its start", parse_duration),
    Option("--linger D", "for `server &`: once it is idle, or after D, leave it", parse_duration),
    Option("--cpus N", "run on the cluster, with this many CPUs", g.amount),
    Option("--gpus N", "run on the cluster, with this many GPUs", g.amount),
    Option("--resource NAME=N", "run on the cluster, with this", g.resource, repeated=True),
)
_SHELL = Option("--shell NAME", "start from the directory and variables that this shell has")
_SPAWN = (
    *_WORKER,
    _SHELL,
    Option("--discard", "nobody wants its result; its owner cancels it last"),
    Option("--service", "it runs until it is stopped, and fails if it ends by itself"),
    Option("--ready-port N", "a service, ready once it listens on this port; 0: any", g.port),
    Option("--ready-pattern REGEX", "a service, ready once it has printed this"),
    Option("--ready-http PATH", "a service, ready once this path answers 2xx or 3xx"),
    Option("--stdin", "give it a pipe for input"),
    Option("--pty", "give it a terminal"),
    _COMMAND,
)
_POLICY = (
    Option("--cap N", "how many workers may be alive at once", g.count),
    Option("--grace D", "from SIGTERM to SIGKILL", parse_duration),
    Option("--retention D", "how long an unclaimed result is kept", parse_duration),
    Option("--titles RULE", "`optional` or `required`", OneOf("optional", "required")),
    Option("--engine-env", "workers get the engine's environment, not their caller's"),
)

# fmt: off
GROUPS = {
    "Start work": (
        Verb("spawn", "spawn:spawn", "Start a worker and print its id.",
             "id=$(brood spawn -t tests 'make test')", *_SPAWN),
        Verb("run", "run:run", "Run a worker, show its output live, and end as it did.\n"
             "Ctrl-C cancels it. With --stdin, or --pty on a terminal, it gets your input.",
             "brood run --deadline 5m make -j8", *_SPAWN),
        Verb("par", "par:par", "Run a command for each line of stdin, several at a time.\n"
             "{} stands for the item, which stays text; a template without {} gets it last.\n"
             "With no template, each line is a command. Output comes in input order.\n"
             "Work starts as lines arrive. --pool, --retries and --time-limit apply to each item.",
             "ls *.log | brood par -j 4 'gzip -9 {}'",
             Option("-j --jobs N", "how many at once; 0: all (default: the CPUs)", g.integer),
             Option("-0 --null", "items end with NUL, as from find -print0"),
             Option("--keep-going", "run the rest after a failure"),
             *_WORKER, Operand("[TEMPLATE…]", "template", command=True)),
        Verb("first-of", "run:first_of", "Race shell commands, and end as the first to end.",
             "brood first-of './fetch mirror-a' './fetch mirror-b'",
             *_WORKER, Operand("CMD…", "commands")),
        Verb("watch", "spawn:spawn", "Start a worker whose lines also go to `brood events -f`.",
             "brood watch -t errors 'tail -F app.log | grep --line-buffered ERROR'", *_SPAWN),
        Verb("detach", "spawn:detach", "Start a process that nobody owns, and print its pid.\n"
             "It has no row and no captured output, and it outlives the engine.",
             "brood detach -t editor code .", _TITLE, *_ENVIRONMENT, _SHELL, _KEY, _COMMAND),
    ),
    "Wait": (
        Verb("await", "waits:await_",
             "Wait for workers, replay their output, and end as they did.\n"
             "A result is claimed once. Of several, the first failure listed gives the status.",
             "brood await --timeout 30s $id",
             _TIMEOUT, Option("--keep", "leave the result claimable"), _BY, _KEY, _IDS),
        Verb("race", "waits:race", "Await the first worker to end, and cancel the others.",
             "brood race $a $b", _TIMEOUT, _DEADLINE, _KEY, _IDS),
        Verb("first-settled", "waits:first_settled",
             "Wait for the first worker to end, and print its index, from 0.\nNothing is claimed.",
             "brood await $(brood first-settled --id $a $b)",
             _TIMEOUT, Option("--id", "print its id instead"), _IDS),
        Verb("wait-for", "waits:wait_for", "Wait for a pattern in the output, a port, or silence.",
             "brood wait-for $id --port 3000 --timeout 1m",
             Option("--pattern REGEX", "the same as PATTERN; the match is printed"),
             Option("--offset N", "search only stdout, from this byte", g.count),
             Option("--port N", "until the worker listens on it; 0: any, and print it", g.port),
             Option("--http PATH", "until this answers 2xx or 3xx, on a port of the worker"),
             Option("--fail-on REGEX", "fail as soon as it prints this"),
             Option("--idle D", "until it has printed nothing for this long", parse_duration),
             _TIMEOUT, _ID, Operand("[PATTERN]", "regex", g.text)),
    ),
    "Inspect": (
        Verb("workers", "listings:workers", "List the session's workers.",
             "brood workers --pool tests --state queued", _CLAIMED, *_FILTERS,
             Option("--state STATE", "only `queued`, `running`, `stopping` or `done`",
                    OneOf("queued", "running", "stopping", "done")),
             Option("--pool NAME", "only those of this pool"),
             Option("--stats", "with the CPU, memory, processes and ports of each tree")),
        Verb("history", "history:history", "List the workers that have ended, newest first.\n"
             "They are those of every session, closed ones too, unless a session is named.",
             "brood history --failed --since 1h", *_FILTERS,
             Option("--since TIME", "ended since then: 2h (ago), or 2027-01-31T14:00", g.instant),
             Option("--until TIME", "ended by then", g.instant),
             Option("--before ID", "only ids below this one", g.worker_id),
             Option("-n --limit N", "list at most this many; 0: all (default: 100)", g.count),
             Option("--summary", "count outcomes and retries; list the slowest and the failed")),
        Verb("worker", "listings:worker", "Describe one worker.", "brood worker $id", _ID),
        Verb("gathers", "listings:gathers", "List the session's open gathers.", "brood gathers",
             _ALL_SESSIONS),
        Verb("top", "top:top", "Show the live tree of sessions, gathers and workers.\n"
             "Arrows select, Enter shows the output, x cancels, s sorts by CPU or memory,\n"
             "a shows claimed workers too, and q leaves.",
             "brood top", _CLAIMED, Option("--once", "print it once, as in a pipe")),
        Verb("ui", "ui:serve", "Show all work in a web page, until Ctrl-C.\n"
             "It prints the page's address, which holds a secret, and opens it.",
             "brood ui --port 7710 --no-open",
             Option("--port N", "on 127.0.0.1 (default: any that is free)", g.port),
             Option("--no-open", "only print the address")),
        Verb("ports", "usage:ports", "List the ports on which workers listen, in all sessions.\n"
             "Given a port that no worker has, the status is 1.",
             "brood ports 3000", Operand("[PORT]", "port", g.port)),
        Verb("attempts", "listings:attempts", "List the attempts of a worker with --retries.",
             "brood attempts $id", _ID),
        Verb("poll", "output:poll", "Show a worker's output so far, and its state.",
             "brood poll $id", _CLEAN, _ID),
        Verb("screen", "output:screen", "Show what the terminal of a --pty worker shows now.",
             "brood screen $id", _ID),
        Verb("is-done", "output:is_done", "Say whether a worker has ended: status 0, or else 1.",
             "brood is-done $id || echo 'still running'", _ID),
        Verb("logs", "output:logs", "Show a worker's output, also after its result was claimed.",
             "brood logs -f --tail 4K $id",
             Option("-f --follow", "go on until the worker ends"),
             Option("--stream NAME", "only `stdout` or `stderr`", OneOf("stdout", "stderr")),
             Option("--tail SIZE", "start this far from the end", parse_size), _CLEAN, _ID),
        Verb("events", "events:events", "Show the session's events, one a line.",
             "brood events -f --json",
             Option("-f --follow", "go on, with the lines of `watch` workers too"),
             Option("--after N", "the last seq that you have seen", g.count), _ALL_SESSIONS),
    ),
    "Control": (
        Verb("cancel", "control:cancel", "Stop workers and everything under them.",
             "brood cancel $id",
             Option("--keep", "only ask them to stop, and leave the results claimable"),
             Option("-a --all", "every listed worker; inside a worker or gather, its children"),
             _BY, Operand("[ID…]", "ids", g.worker_id)),
        Verb("discard", "control:discard", "Say that nobody wants a worker's result.",
             "brood discard $id", _ID),
        Verb("write", "control:write", "Send a line, or else stdin, to a worker's input.",
             "brood write $id yes",
             Option("-n --no-newline", "add no newline to TEXT"),
             Option("-p --press KEY", "instead of a newline: Enter, Up, C-c…", repeated=True),
             Option("--close", "then end its input"), _ID, Operand("[TEXT…]", "text")),
        Verb("signal", "control:signal", "Send a signal to a worker's foreground processes.",
             "brood signal $id INT", _ID, Operand("SIGNAL", "signal", g.signal_name)),
        Verb("resize", "control:resize", "Change the size of a worker's terminal.",
             "brood resize $id 50 132",
             _ID, Operand("ROWS", "rows", g.count), Operand("COLS", "cols", g.count)),
        Verb("attach", "attach:attach", "Connect your terminal to a --pty worker.\n"
             "Ctrl-] leaves it running. Every other key, Ctrl-C too, goes to the worker.",
             "brood attach $(brood spawn --pty python3)", _ID),
    ),
    "Group work": (
        Verb("gather", "scopes:gather", "Run a command here, and own the workers that it spawns.\n"
             "If it succeeds they are awaited, oldest first. If not, they are cancelled.",
             "brood gather 'brood spawn make lint; brood spawn make test'",
             _TITLE, _DEADLINE, Option("--announce", "send events for its workers"), _COMMAND),
        Verb("session run", "scopes:session_run", "Run a command here, in a fresh session.\n"
             "Then wait for its workers, and fail if one failed and nobody saw it.",
             "brood session run --cap 8 ./release.sh", *_POLICY, *_ENVIRONMENT, _COMMAND),
        Verb("session open", "scopes:session_open", "Open or rejoin a session, and print its name.",
             "export BROOD_SESSION=$(brood session open --cap 8)", *_POLICY, *_ENVIRONMENT, _NAME),
        Verb("session close", "scopes:session_close",
             "End a session, and fail if a failure in it went unseen.",
             "brood session close --wait",
             Option("--wait", "wait for running workers instead of cancelling them"), _NAME),
        Verb("session list", "listings:sessions", "List the open sessions.", "brood session list"),
        Verb("pool set", "pools:set_jobs", "Say how many of a pool's workers may run at once.\n"
             "All sessions share a pool. 0 pauses it. Nothing that runs is stopped.",
             "brood pool set tests 8", Operand("NAME", "pool", g.text),
             Operand("JOBS", "jobs", g.count)),
        Verb("pool list", "pools:list_pools", "List the pools, with how many run and wait in each.",
             "brood pool list"),
        Verb("shell reset", "shells:reset", "Forget the state of a shell that --shell has made.\n"
             "With --login, --cwd or -e, it starts again at once, from your environment.",
             "brood shell reset --login main",
             Option("--login", "then read your start-up files, such as ~/.bashrc"),
             *_ENVIRONMENT, Operand("NAME", "shell", g.text)),
        Verb("shell list", "shells:list_shells", "List the session's shells, and where each is.",
             "brood shell list"),
    ),
    "The engine": (
        Verb("serve", "engine:serve", "Run the engine in the foreground.",
             "brood serve --listen 127.0.0.1:7700", Operand("[FLAG…]", "flags", command=True)),
        Verb("status", "engine:status", "Describe the engine, if one runs.", "brood status"),
        Verb("doctor", "doctor:doctor", "Check this machine and the engine, and run a test job.",
             "brood doctor"),
        Verb("restart", "engine:restart", "Load the installed code, and keep every worker.",
             "brood restart"),
        Verb("stop", "engine:stop", "Stop the engine, unless workers are running.",
             "brood stop --force", Option("-f --force", "stop the workers too")),
        Verb("mcp", "engine:mcp", "Serve MCP on stdio, in a session that ends with it.\n"
             "With --session, that session is used and kept.",
             "claude mcp add brood -- brood mcp",
             Option("--cwd DIR", "where the model's shell starts", str),
             Option("--login", "the shell first reads your start-up files"),
             Option("--notices DIR", "offer notices to `brood notices DIR`", str)),
        Verb("notices", "engine:notices", "Print an MCP server's notices, to wake its model.\n"
             "One agent must start both, the server as `brood mcp --notices DIR`.",
             "brood notices ~/.cache/brood", Operand("DIR", "folder", str)),
        Verb("tools", "engine:tools", "Serve the six tools of `mcp` as lines of JSON on stdio.\n"
             "The TypeScript client runs this.", "echo '{}' | brood tools"),
        Verb("completion", "completion:completion", "Print the completion script for a shell.\n"
             "Given words, as the script does, print what the last one could become.",
             'eval "$(brood completion bash)"',
             Operand("SHELL", "shell", OneOf("bash", "zsh")), Operand("[WORD…]", "words")),
    ),
}
# fmt: on

VERBS = {verb.name: verb for verbs in GROUPS.values() for verb in verbs}
