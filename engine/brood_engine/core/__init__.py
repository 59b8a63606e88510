"""The rules, as plain synchronous code with no socket, clock, file or process in it.

A caller sets `registry.now`, makes one transition, and calls `advance.advance_all`. Before each
commit it calls `advance.before_commit`. What must then be stored, announced and done to processes
is in `registry.changes`. Each module imports only from those above it:

    model, streams, worker    the data
    queue                     the order in which waiting workers get room
    registry                  what is in memory, the indexes over it, and the pending changes
    claims                    who has taken or seen a result, and how long it is kept
    transitions               every change of a worker's state; start here
    factory                   making a worker from a body and its options
    dependencies, fanout, retries, pools, shells, sessions, shutdown
    admission                 which waiting worker starts next
    advance                   what follows from a transition: the rule for owners
    births, waits             what callers ask for
"""
