"""The journal's tables. `records` gives the JSON in them."""

VERSION = 2
APPLICATION = int.from_bytes(b"BROD")

# A commit costs a write for each page that it touches. So the tables that every worker passes
# through have no index, and `retained` and `history`, which do, are written in batches.
TABLES = {
    "meta": "(name TEXT PRIMARY KEY, value) WITHOUT ROWID",
    # `expired` is the last seq that was deleted.
    "sessions": "(name TEXT PRIMARY KEY, closed REAL, expired INTEGER NOT NULL DEFAULT 0, record)",
    "pools": "(name TEXT PRIMARY KEY, jobs INTEGER NOT NULL) WITHOUT ROWID",
    "shells": "(session INTEGER, name TEXT, record, PRIMARY KEY (session, name))",
    # `held` has the workers that are in memory, and `past` those that have left it. A worker that
    # is in both has left.
    "held": "(id INTEGER PRIMARY KEY, environment, record)",
    "past": "(id INTEGER PRIMARY KEY, record)",
    # A row of `held` names its worker's environment by the digest.
    "environments": "(digest PRIMARY KEY, environ)",
    # The bodies of each par and first_of that has not settled.
    "bodies": "(owner INTEGER, first INTEGER, record, PRIMARY KEY (owner, first))",
    # `value` is the layout of the child's value. `shared`: its files are deleted with the owner's.
    "children": "(owner INTEGER, id INTEGER, record, value, shared INTEGER, "
    "PRIMARY KEY (owner, id)) WITHOUT ROWID",
    # The bytes are in `data`, or else where `source` says.
    "parts": "(owner INTEGER, stream TEXT, start INTEGER, data, source, "
    "PRIMARY KEY (owner, stream, start)) WITHOUT ROWID",
    "events": "(session TEXT, seq INTEGER, at REAL, record, "
    "PRIMARY KEY (session, seq)) WITHOUT ROWID",
    "keys": "(scope TEXT, key TEXT, purge REAL, record, PRIMARY KEY (scope, key)) WITHOUT ROWID",
    # The past workers whose output and keys are still kept.
    "retained": "(id INTEGER PRIMARY KEY, session INTEGER, due REAL, failed INTEGER, disk INTEGER)",
    "history": "(term, id INTEGER, settled REAL, PRIMARY KEY (term, id)) WITHOUT ROWID",
    "history_blocks": "(block INTEGER PRIMARY KEY, earliest REAL, latest REAL)",
}

STATEMENTS = (
    *(f"CREATE TABLE {name} {columns}" for name, columns in TABLES.items()),
    "CREATE INDEX keys_by_purge ON keys (purge) WHERE purge IS NOT NULL",
    "CREATE INDEX retained_by_due ON retained (due)",
    "CREATE INDEX retained_on_disk ON retained (failed, due, disk) WHERE disk > 0",
    f"PRAGMA application_id = {APPLICATION}",
    f"PRAGMA user_version = {VERSION}",
)
