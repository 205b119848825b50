"""An MCP server on the Python SDK."""

from pathlib import Path

from mcp.server.mcpserver import MCPServer

server = MCPServer("sdk")


@server.tool()
def add(a: int, b: int) -> int:
    """Adds two numbers."""
    return a + b


@server.tool()
def read(path: str) -> str:
    """Reads a file."""
    try:
        return Path(path).read_text()
    except OSError as error:
        return str(error)


server.run()
