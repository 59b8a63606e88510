"""A deep agent whose long commands go to the background, and wake it when they end.

python with_deepagents.py MODEL "Run the tests, and tell me what failed"
"""

import asyncio
import sys
from typing import Any

from deepagents import create_deep_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver

from brood import tools


def adapt(tool: tools.Tool) -> StructuredTool:
    async def call(**arguments: Any) -> str:
        return (await tool(**arguments)).text

    return StructuredTool(
        name=tool.name, description=tool.description, args_schema=tool.schema, coroutine=call
    )


async def main(model: BaseChatModel | str, task: str) -> None:
    async with tools.Toolbox() as toolbox:
        adapted = [adapt(tool) for tool in toolbox.tools]
        agent = create_deep_agent(
            model, adapted, system_prompt=toolbox.instructions, checkpointer=InMemorySaver()
        )

        async def tell(text: str) -> None:
            message = {"role": "user", "content": text}
            end = await agent.ainvoke({"messages": [message]}, {"configurable": {"thread_id": "1"}})
            print(end["messages"][-1].text)

        await tell(task)
        async for notice in toolbox.notices(until_idle=True):
            await tell(notice.text)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    asyncio.run(main(sys.argv[1], sys.argv[2]))
