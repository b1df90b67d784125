-- wrk script for ./scale: arguments are the JSON-RPC method, a file of params with one on each line, a text that every
-- answer must hold, and how many answers to stop after (0 for no limit). FRESH_ID in params becomes a random UUID.
local threads = {}

function setup(thread)
  table.insert(threads, thread)
end

function init(args)
  method, expected, limit, choices = args[1], args[3], tonumber(args[4]), {}
  good, bad = 0, 0
  for line in io.lines(args[2]) do choices[#choices + 1] = line end
  urandom = io.open("/dev/urandom", "rb")
  wrk.method = "POST"
  wrk.headers["Content-Type"] = "application/json"
  wrk.headers["A2A-Version"] = "1.0"
end

local function fresh_id()
  return string.format("%02x%02x%02x%02x-%02x%02x-40%02x-a0%02x-%02x%02x%02x%02x%02x%02x", urandom:read(14):byte(1, 14))
end

function request()
  local params = choices[math.random(#choices)]:gsub("FRESH_ID", fresh_id)
  return wrk.format(nil, nil, nil, '{"jsonrpc":"2.0","id":1,"method":"' .. method .. '","params":' .. params .. "}")
end

function response(status, _, body)
  if status == 200 and body:find(expected, 1, true) then good = good + 1 else bad = bad + 1 end
  if good == limit then wrk.thread:stop() end
end

function done()
  io.write(string.format("%d %d\n", threads[1]:get("good"), threads[1]:get("bad")))
end
