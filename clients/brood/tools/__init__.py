"""Six tools that give a model a shell, for any framework. `brood mcp` serves the same ones.

async with Toolbox() as toolbox:
    for tool in toolbox.tools:
        register(tool.name, tool.description, tool.schema, tool)
    async for notice in toolbox.notices():
        wake_the_model(notice.text)
"""

from brood.tools.toolbox import Tool, Toolbox
from brood.tools.tracker import Notice, Reply

__all__ = ["Notice", "Reply", "Tool", "Toolbox"]
