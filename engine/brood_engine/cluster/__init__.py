"""Workers on a Ray cluster: the second implementation of `keepers.link.Launcher`.

    engine ── socket ── driver ── Ray ── relay (one on each node) ── socket ── keeper

The driver is a process of its own, which ends with its engine. Ray blocks, starts threads, and
exits the process when it loses its cluster, so the engine never imports it. A placement group
holds each worker's resources and picks its node. The relay there runs the same `Pool` as the
engine does. Relays and placement groups outlive a driver, and the next one finds them.

Every hop carries `(name, message)`, where the name is a worker's link's or a tunnel's. The messages
are those of `brood_keeper.contract`, and a few more that each module describes.
"""
