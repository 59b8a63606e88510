"""Running commands in a shell of an engine."""

from rig import RpcError


class Shell:
    def __init__(self, engine, name="main"):
        self.engine, self.name = engine, name

    def result(self, command, **params):
        try:
            return self.engine.call("run", body=command, shell=self.name, **params)
        except RpcError as error:
            assert error.kind == "failed", error.message
            return error.data["result"]

    def __call__(self, command, **params):
        """What a command prints, which must succeed and keep its changes."""
        result = self.result(command, **params)
        assert (result["outcome"]["kind"], result["stderr"]["data"]) == ("ok", "")
        assert "shell_warning" not in result
        return result["stdout"]["data"].removesuffix("\n")

    def spawn(self, command, **params):
        return self.engine.spawn(command, shell=self.name, **params)

    @property
    def size(self):
        return next(row["size"] for row in self.engine.call("shells") if row["shell"] == self.name)
