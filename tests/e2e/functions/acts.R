# See acts.py.
cat("loading\n")
reg.finalizer(globalenv(), function(env) file.create("saved"), onexit = TRUE)

count <- function(ending) {
  turn <- 0
  function() {
    turn <<- turn + 1
    switch(turn, 1, list(two = "é"), if (ending == "badly") fail())
  }
}

fail <- function() {
  stop("bad städt\nsecond line")
}

act <- function(request) {
  if (!is.character(request) || length(request) != 1 || nchar(request) > 20) return(request)
  switch(request,
    pid = Sys.getpid(),
    print = cat("reply 5\nwrong\n"),
    fail = fail(),
    nan = list(a = NaN),
    set = list(new.env()),
    count = count("well"),
    "count badly" = count("badly"),
    child = system("ls -l /proc/$$/fd >child"),
    request
  )
}

size <- function(request) as.character(nchar(request))

together <- function(requests) {
  if ("fail" %in% requests) fail()
  if ("short" %in% requests) return(requests[-1])
  if ("count" %in% requests) return(count("well"))
  lapply(requests, function(request) {
    switch(request, refuse = simpleError("not this one"), nan = NaN,
           paste(request, "of", length(requests)))
  })
}

if (sys.nframe() == 0) stop("run as a program")
