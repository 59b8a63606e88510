"""A pydantic-ai agent whose long commands go to the background, and wake it when they end.

python with_pydantic_ai.py MODEL "Run the tests, and tell me what failed"
"""

import asyncio
import sys
from typing import Any

from pydantic_ai import Agent, Tool
from pydantic_ai.models import Model

from brood import tools


def adapt(tool: tools.Tool) -> Tool[Any]:
    async def call(**arguments: Any) -> str:
        return (await tool(**arguments)).text

    return Tool.from_schema(call, tool.name, tool.description, tool.schema)


async def main(model: Model | str, task: str) -> None:
    async with tools.Toolbox() as toolbox:
        adapted = [adapt(tool) for tool in toolbox.tools]
        agent = Agent(model, instructions=toolbox.instructions, tools=adapted)

        turn = await agent.run(task)
        print(turn.output)
        async for notice in toolbox.notices(until_idle=True):
            turn = await agent.run(notice.text, message_history=turn.all_messages())
            print(turn.output)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    asyncio.run(main(sys.argv[1], sys.argv[2]))
