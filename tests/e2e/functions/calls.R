# See calls.py. R's streams have no `finally`, so the next call tells that one has ended.
endless <- function(request) {
  number <- -1
  function() {
    Sys.sleep(0.005)
    number <<- number + 1
  }
}

until_go <- function(request) {
  file.create("started")
  function() {
    Sys.sleep(0.005)
    if (!file.exists("go")) return(0)
    file.create("finished")
    NULL
  }
}

spin <- function(call) {
  file.create("started")
  while (!call$cancelled) next
  file.create("noticed")
}

typed_parts <- function(call) {
  function() {
    if (!is.null(call$reply_type)) return(NULL)
    call$reply_type <- "text/csv"
    1
  }
}

act <- function(request, call) {
  switch(request,
    spin = spin(call),
    reject = call$reject("no städt"),
    status = call$reject("gone", as.integer(call$params$status)),
    catch = try(call$reject("caught")),
    type = call$reply_type <- call$params$type,
    "typed parts" = return(typed_parts(call)),
    print = cat("working\n")
  )
  list(id = call$id, params = call$params, headers = call$headers, cancelled = call$cancelled)
}

together <- function(requests, call) {
  Map(function(request, each) {
    if (request == "reject") each$reject("not this one")
    if (is.null(each$params$n)) "none" else each$params$n
  }, requests, call)
}

with_default <- function(request, call = "default") call

size_of <- function(request) if (is.raw(request)) length(request) else nchar(request)

form <- function(request, call) {
  show <- function(item) if (is.list(item)) c(item$name, paste(item$data, collapse = "")) else item
  list(request = size_of(request), params = call$params, files = lapply(call$files, show),
       all = lapply(c("f", "a", "q", "no"), function(name) lapply(call$all(name), show)))
}

kinds <- function(request) {
  sent <- 0
  two_rows <- function() if (sent < 2) list(n = sent <<- sent + 1)
  list("städt", list(n = 1), Inf, two_rows)[[size_of(request) + 1]]
}
