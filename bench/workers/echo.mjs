// An echo worker. Usage: echo.mjs plain|async
import { serve } from "../../packages/typescript/index.js";

serve({ echo: process.argv[2] === "async" ? async (text) => text : (text) => text });
