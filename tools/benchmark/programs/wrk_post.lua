-- Has wrk post the JSON that follows the URL on its command line, as often over as the number after
-- that says, and report as wrk_report.lua.
dofile((debug.getinfo(1, "S").source:sub(2):gsub("wrk_post%.lua$", "wrk_report.lua")))

function init(arguments)
    wrk.method = "POST"
    wrk.headers["Content-Type"] = "application/json"
    wrk.body = string.rep(arguments[1], arguments[2] or 1)
end
