-- Has wrk post the JSON that follows the URL on its command line, and report as wrk_report.lua.
dofile((debug.getinfo(1, "S").source:sub(2):gsub("wrk_post%.lua$", "wrk_report.lua")))

function init(arguments)
    wrk.method = "POST"
    wrk.headers["Content-Type"] = "application/json"
    wrk.body = arguments[1]
end
