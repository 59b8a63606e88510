"""An agent on Anthropic's SDK whose long commands go to the background, and wake it when they end.

python with_anthropic.py MODEL "Run the tests, and tell me what failed"
"""

import asyncio
import sys

from anthropic import AsyncAnthropic
from anthropic.lib.tools import BetaAsyncBuiltinFunctionTool, ToolError
from anthropic.types.beta import BetaMessageParam, BetaToolParam

from brood import tools


class Adapted(BetaAsyncBuiltinFunctionTool):
    def __init__(self, tool: tools.Tool) -> None:
        self.tool = tool

    def to_dict(self) -> BetaToolParam:
        tool = self.tool
        return {"name": tool.name, "description": tool.description, "input_schema": tool.schema}

    async def call(self, input: object) -> str:
        reply = await self.tool(**input if isinstance(input, dict) else {})
        if reply.failed:
            raise ToolError(reply.text)
        return reply.text


async def main(model: str, task: str, client: AsyncAnthropic | None = None) -> None:
    messages: list[BetaMessageParam] = []
    async with client or AsyncAnthropic() as client, tools.Toolbox() as toolbox:

        async def tell(text: str) -> None:
            messages.append({"role": "user", "content": text})
            runner = client.beta.messages.tool_runner(
                model=model,
                max_tokens=4096,
                system=toolbox.instructions,
                tools=[Adapted(tool) for tool in toolbox.tools],
                messages=list(messages),
            )
            async for message in runner:
                messages.append(message.to_param())
                if results := await runner.generate_tool_call_response():
                    messages.append(results)
                for block in message.content:
                    if block.type == "text":
                        print(block.text)

        await tell(task)
        async for notice in toolbox.notices(until_idle=True):
            await tell(notice.text)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    asyncio.run(main(sys.argv[1], sys.argv[2]))
