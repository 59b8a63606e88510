"""Shell completion. The scripts only pass the words along, so one parser serves both shells."""

from brood.cli.arguments import Arguments, Line
from brood.cli.client import Client, Refused
from brood.cli.console import print_line
from brood.cli.failure import Failure
from brood.cli.grammar import OneOf, worker_id
from brood.cli.help import summary
from brood.cli.verbs import VERBS
from brood_common.text import printable

_SCRIPTS = {
    "bash": """\
_brood() {
    mapfile -t COMPREPLY < <("$1" completion bash -- "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}
complete -o default -o bashdefault -F _brood brood""",
    "zsh": """\
#compdef brood
_brood() {
    local -a found
    found=(${(f)"$(${words[1]} completion zsh -- "${(@)words[2,CURRENT]}" 2>/dev/null)"})
    if (( $#found )); then _describe -V brood found; else _default; fi
}
if [[ $funcstack[1] == _brood ]]; then _brood "$@"; else compdef _brood brood; fi""",
}


def completion(client: Client, args: Arguments) -> None:
    if not args.words:
        print_line(_SCRIPTS[args.shell])
        return
    *before, partial = args.words
    try:
        candidates = _candidates(client, Line(before), partial)
    except (Failure, Refused, OSError):
        return  # a mistake in the line, or no engine: the shell offers file names
    for word, about in candidates.items():
        if word.startswith(partial):
            print_line(f"{word}:{printable(about)}" if args.shell == "zsh" and about else word)


def _candidates(client: Client, line: Line, partial: str) -> dict[str, str]:
    if not line.unfinished and line.takes_options and partial.startswith("-"):
        return {flag: option.about for flag, option in line.options().items()}
    if not line.unfinished and line.verb is None:
        verbs = {word: VERBS.get(f"{line.name} {word}".lstrip()) for word in line.next_words()}
        return {word: summary(verb) if verb else "" for word, verb in verbs.items()}
    if (part := line.unfinished or line.next_operand()) is None:
        return {}
    if isinstance(part.read, OneOf):
        return dict.fromkeys(part.read.choices, "")
    if part.name in ("session", "name"):
        return {row["session"]: "" for row in client.call_once("sessions")}
    if part.name == "pool":
        return {row["pool"]: f"{row['jobs']} jobs" for row in client.call_once("pools")}
    if part.read is worker_id:
        given = {option.name: word for option, word in line.given}
        rows = client.call_once("workers", session=given.get("session", client.session))
        return {str(row["id"]): row["title"] for row in rows}
    return {}
