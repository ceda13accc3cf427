# Serves an R function, in the tagged framing of procpool-worker(7).
# usage: runner.R FILE NAME json|text|bytes single|vectorized
#
# The global environment is the user's: the runner neither adds to it nor looks there.
local(envir = new.env(parent = baseenv()), {
  max_summary <- 1000
  max_traceback <- 8000
  arguments <- as.list(commandArgs(trailingOnly = TRUE))
  names(arguments) <- c("file", "name", "data", "mode")
  data <- arguments$data
  form <- if (data == "json") "JSON" else data

  # R cannot use a descriptor, only open it again. The "e" keeps the new ones from child processes.
  requests <- file("/dev/fd/3", "reb", raw = TRUE)
  answers <- file("/dev/fd/4", "web", raw = TRUE)
  parallel:::closeFD(3:4)

  # A request or a result of the wrong form. It has no traceback worth showing.
  unfit <- function(...) stop(errorCondition(paste0(...), class = "procpool_unfit"))
  is_error <- function(value) inherits(value, "error")
  first_line <- function(error) sub("\n.*", "", conditionMessage(error), useBytes = TRUE)

  decode <- function(request) {
    if (data == "bytes") return(request)
    tryCatch({
      if (any(request == 0)) stop("R's strings cannot hold a NUL")
      text <- rawToChar(request)
      if (!validUTF8(text)) stop("it is not valid UTF-8")
      Encoding(text) <- "UTF-8"
      # Not fromJSON, which would take a request for the name of a file or a URL.
      if (data == "json") jsonlite::parse_json(text, simplifyVector = TRUE) else text
    }, error = function(error) unfit("the request is not ", form, ": ", first_line(error)))
  }

  # Left alone, jsonlite would turn NaN into null and a function into its source.
  check_json <- function(value) {
    if (is.list(value)) lapply(unclass(value), check_json)
    if (is.function(value)) stop("JSON has no function")
    if (is.double(value) && any(is.nan(value) | is.infinite(value))) stop("JSON has no NaN or Inf")
  }

  encode <- function(value) {
    tryCatch({
      if (data == "json") {
        check_json(value)
        value <- jsonlite::toJSON(value, auto_unbox = TRUE, digits = NA, null = "null", na = "null")
      }
      fits <- if (data == "bytes") is.raw(value) else is.character(value) && length(value) == 1
      if (!fits || anyNA(value)) stop("it is ", class(value)[1], " of length ", length(value))
      if (is.raw(value)) as.vector(value) else charToRaw(enc2utf8(value))
    }, error = function(error) unfit("the result is not ", form, ": ", first_line(error)))
  }

  send <- function(kind, body) {
    writeBin(c(charToRaw(sprintf("%s %d\n", kind, length(body))), body), answers)
    flush(answers)
  }

  # The expression's value, or its error, with the calls that led there from the user's files.
  attempt <- function(expression) {
    calls <- list()
    tryCatch(
      withCallingHandlers(expression, error = function(error) calls <<- sys.calls()),
      error = function(error) {
        calls <- Filter(function(call) !is.null(attr(call, "srcref")), calls)
        structure(error, traceback = unique(vapply(calls, describe_call, "")))
      }
    )
  }

  describe_call <- function(call) {
    place <- attr(call, "srcref")
    sprintf("  at %s:%d: %s", attr(place, "srcfile")$filename, place[1], as.character(place)[1])
  }

  # A line that sums the error up, and then the traceback.
  describe <- function(error) {
    if (inherits(error, "procpool_unfit")) return(conditionMessage(error))
    kind <- if (inherits(error, "simpleError")) "Error" else class(error)[1]
    text <- iconv(enc2utf8(conditionMessage(error)), "UTF-8", "UTF-8", sub = "byte")
    lines <- strsplit(paste0(kind, ": ", text), "\n")[[1]]
    lines <- c(substr(lines, 1, max_summary), rev(attr(error, "traceback")))
    substr(paste(lines, collapse = "\n"), 1, max_traceback)
  }

  finish <- function(reply) {
    if (is_error(reply)) send("error", charToRaw(describe(reply))) else send("reply", reply)
  }

  # R has no generators. In their place, a function that is returned is called until it gives NULL.
  send_parts <- function(next_part) {
    ending <- charToRaw(if (data == "json") "\n" else "")
    while (!is.null(part <- next_part())) send("part", c(encode(part), ending))
    raw()
  }

  answer_each <- function(handler, batch) {
    for (request in batch) {
      finish(attempt({
        value <- decode(request) # Now, or a function that ignores it would never see it fail.
        result <- handler(value)
        if (is.function(result)) send_parts(result) else encode(result)
      }))
    }
  }

  call_with_list <- function(handler, values) {
    results <- handler(values)
    # The length of a matrix or a data frame is not its number of rows.
    if (!(is.list(results) || is.atomic(results)) || length(dim(results)) > 1) {
      unfit("a vectorized function must return a list, not ", class(results)[1])
    }
    if (length(results) != length(values)) {
      unfit("the function took a list of ", length(values), " and returned one of ",
            length(results))
    }
    as.list(results)
  }

  answer_together <- function(handler, batch) {
    results <- lapply(batch, function(request) attempt(decode(request)))
    good <- !vapply(results, is_error, NA)
    if (any(good)) {
      returned <- attempt(call_with_list(handler, results[good]))
      results[good] <- if (is_error(returned)) list(returned) else returned
    }
    for (result in results) finish(if (is_error(result)) result else attempt(encode(result)))
  }

  read_calls <- function(header) {
    number <- as.integer(sub(".* ", "", header))
    if (startsWith(header, "call")) return(list(readBin(requests, "raw", number)))
    lapply(seq_len(number), function(index) read_calls(readLines(requests, 1))[[1]])
  }

  give_up <- function(...) {
    message(...)
    quit(status = 1)
  }

  load_function <- function(file, name) {
    if (data == "json" && !requireNamespace("jsonlite", quietly = TRUE)) {
      give_up("--data json needs the R package jsonlite; install it, or use --data text")
    }
    loaded <- attempt(is.list(source(file, keep.source = TRUE)))
    if (is_error(loaded)) give_up(describe(loaded))
    functions <- Filter(is.function, as.list(globalenv(), all.names = TRUE, sorted = TRUE))
    if (is.null(functions[[name]])) {
      give_up(file, " has no function ", name, "; it has: ",
              if (length(functions)) toString(names(functions)) else "none")
    }
    functions[[name]]
  }

  # With no locale, as in a container, R would turn an accent in the file into "<c3><a9>".
  if (Sys.getlocale("LC_CTYPE") == "C") Sys.setlocale("LC_CTYPE", "C.UTF-8")
  options(warn = 1) # Or R would keep the warnings until it exits.
  handler <- load_function(arguments$file, arguments$name)
  answer <- if (arguments$mode == "vectorized") answer_together else answer_each
  writeLines("ready", answers)
  flush(answers)
  while (length(header <- readLines(requests, 1))) {
    batch <- read_calls(header)
    answer(handler, batch)
  }
})
