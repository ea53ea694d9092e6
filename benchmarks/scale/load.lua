-- Usage: wrk -s load.lua URL -- FILE
-- Sends the requests in FILE, each after a line with its length, in turn and for ever.
local requests, place = {}, 0

function init(args)
  local file = assert(io.open(args[1], "rb"))
  for length in file:lines() do
    requests[#requests + 1] = file:read(tonumber(length))
  end
end

function request()
  place = place % #requests + 1
  return requests[place]
end

function done(summary, latency)
  local e = summary.errors
  print(string.format(
    '{"seconds": %f, "requests": %d, "bytes": %.0f, "errors": %d, "median": %f}',
    summary.duration / 1e6, summary.requests, summary.bytes,
    e.connect + e.read + e.write + e.status + e.timeout, latency:percentile(50) / 1e6))
end
