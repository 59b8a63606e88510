"""Brood as the shell of an agent framework. Each module needs the extra of the same name.

pydantic_ai.BroodWorkspace(cwd)
openai_agents.BroodExecutor()
anthropic.BroodBashTool()
deepagents.BroodBackend(cwd)
"""
