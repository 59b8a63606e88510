"""An OpenAI Agents agent whose long commands go to the background, and wake it when they end.

python with_openai_agents.py MODEL "Run the tests, and tell me what failed"
"""

import asyncio
import json
import sys

from agents import Agent, FunctionTool, Model, Runner

from brood import tools


def adapt(tool: tools.Tool) -> FunctionTool:
    async def call(context: object, arguments: str) -> str:
        return (await tool(**json.loads(arguments or "{}"))).text

    return FunctionTool(tool.name, tool.description, tool.schema, call, strict_json_schema=False)


async def main(model: Model | str, task: str) -> None:
    async with tools.Toolbox() as toolbox:
        agent = Agent[None]("agent", model=model, instructions=toolbox.instructions)
        agent.tools += [adapt(tool) for tool in toolbox.tools]

        turn = await Runner.run(agent, task)
        print(turn.final_output)
        async for notice in toolbox.notices(until_idle=True):
            history = turn.to_input_list()
            turn = await Runner.run(agent, [*history, {"role": "user", "content": notice.text}])
            print(turn.final_output)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    asyncio.run(main(sys.argv[1], sys.argv[2]))
