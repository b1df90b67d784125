-- wrk script for ./callers: sends each line of a file once. A line has a path, a bearer token and a body, with tabs between.
local threads = {}

function setup(thread)
  table.insert(threads, thread)
end

function init(args)
  good, bad, sent, requests = 0, 0, 0, {}
  for line in io.lines(args[1]) do
    local path, token, body = line:match("(.-)\t(.-)\t(.*)")
    local headers = { ["Content-Type"] = "application/json", ["A2A-Version"] = "1.0" }
    headers["Authorization"] = token ~= "" and "Bearer " .. token or nil
    requests[#requests + 1] = wrk.format("POST", path, headers, body)
  end
end

function request()
  sent = sent + 1
  if sent == #requests then wrk.thread:stop() end
  return requests[math.min(sent, #requests)]
end

function response(status, _, body)
  if status == 200 and body:find("TASK_STATE_COMPLETED", 1, true) then good = good + 1 else bad = bad + 1 end
end

function done(summary)
  io.write(string.format("%d %d %f\n", threads[1]:get("good"), threads[1]:get("bad"), summary.duration / 1e6))
end
