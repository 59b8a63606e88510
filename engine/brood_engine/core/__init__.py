"""The rules, as plain synchronous code with no socket, clock, file or process in it.

A caller sets `registry.now`, makes one change (a transition), and calls `advance.advance_all`.
Before each commit it calls `advance.before_commit`. What must then be stored, announced and done to
processes is in `registry.changes`. Marks such as (I4) cite the rules in docs/guarantees.md.

Each module imports only from those above it:

    model, streams, worker    the data
    queue                     the order in which waiting workers get room
    registry                  what is in memory, the indexes over it, and the pending changes
    claims                    who has taken or seen a result, and how long it is kept
    transitions               every change of a worker's state; start here
    factory                   making a worker from a body and its options
    dependencies, fanout, retries, pools, shells, sessions, shutdown
    admission                 which waiting worker starts next
    advance                   what follows from a transition: the rule for owners
    spawning, waits           what callers ask for

`commands`, `interning`, `process_env` and `rows` are helpers that several of these use.
"""
