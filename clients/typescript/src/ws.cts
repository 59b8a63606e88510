// Loaded with `require`, which takes less than half the time of the library's own ES module.
import ws = require("ws");

const WebSocket = ws.WebSocket;
type WebSocket = ws.WebSocket;

export = WebSocket;
