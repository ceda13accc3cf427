require "uri"

run(lambda do |env|
  query = URI.decode_www_form(env["QUERY_STRING"]).to_h
  if query["hold"]
    File.write("held/#{query['name']}", "")
    sleep 0.05 until File.exist?("release")
  end
  [200, {}, ["#{query['name']} #{Process.pid}"]]
end)
