"""`mantlet serve`: offers the Executor as an MCP server."""
