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
