# Serves an R function, in the second tagged framing of procpool-worker(7).
# usage: runner.R FILE NAME json|text|bytes single|vectorized
#
# The global environment is the user's: the runner neither adds to it nor looks there.
local(envir = new.env(parent = baseenv()), {
  # With no locale, as in a container, R would turn an accent in the file into "<c3><a9>".
  if (Sys.getlocale("LC_CTYPE") == "C") Sys.setlocale("LC_CTYPE", "C.UTF-8")
  options(warn = 1) # Or R would keep the warnings until it exits.

  arguments <- as.list(commandArgs(trailingOnly = TRUE))
  names(arguments) <- c("file", "name", "data", "mode")
  data <- arguments$data
  vectorized <- arguments$mode == "vectorized"

  include <- function(name) {
    script <- sub("^--file=", "", grep("^--file=", commandArgs(), value = TRUE)[1])
    part <- new.env(parent = baseenv())
    # That is how R spells a space there.
    sys.source(file.path(dirname(gsub("~+~", " ", script, fixed = TRUE)), name), part)
    part
  }
  channel <- include("runner_channel.R")
  values <- include("runner_values.R")
  attempt <- values$attempt
  is_error <- values$is_error

  # A result that is not of the kind that --data names gives the call a type of its own.
  encode <- function(call, value, json_ending = "") {
    kind <- if (data == "json") data else values$kind_of(value)
    if (kind != data && is.null(call$reply_type)) {
      call$reply_type <- if (kind == "json") "application/json" else "text/plain; charset=utf-8"
    }
    body <- values$encode(value, kind, data)
    if (kind == "json" && nzchar(json_ending)) c(body, charToRaw(json_ending)) else body
  }

  reject <- function(call, message, status) {
    if (!is.numeric(status) || !isTRUE(status %in% 400:499)) {
      stop("the status of a rejection must be 400 to 499, not ", toString(status))
    }
    text <- substr(paste(message, collapse = " "), 1, values$max_summary)
    if (is.null(call$rejection)) call$rejection <- enc2utf8(paste(status, text))
    # With --vectorized, the other calls of the list go on. No tryCatch stops a restart.
    if (!vectorized) invokeRestart("procpool_reject")
  }

  # The first file begins with the request.
  files_of <- function(call, entries) {
    files <- lapply(seq_along(entries), function(index) {
      entry <- entries[[index]]
      rest <- if (nzchar(entry$data)) jsonlite::base64_dec(entry$data) else raw()
      list(name = entry$name, data = if (index == 1) c(call$body, rest) else rest)
    })
    structure(files, names = vapply(entries, function(entry) entry$field, ""))
  }

  # What a function gets as `call`.
  argument <- function(call) {
    text <- rawToChar(if (is.null(call$about)) charToRaw("{}") else call$about)
    Encoding(text) <- "UTF-8"
    about <- jsonlite::parse_json(text)
    given <- new.env(parent = emptyenv())
    given$id <- if (is.null(about$id)) "" else about$id
    given$caller <- about$caller
    given$params <- about$params
    given$headers <- about$headers
    for (name in c("params", "headers")) {
      if (is.null(given[[name]])) given[[name]] <- structure(list(), names = character())
    }
    files <- files_of(call, about$files)
    given$files <- files[!duplicated(names(files))]
    given$all <- function(name) {
      if (name %in% names(files)) return(unname(files[names(files) == name]))
      c(as.list(about$params[[name]]), about$repeats[[name]])
    }
    given$reject <- function(message, status = 400) reject(call, message, status)
    makeActiveBinding("cancelled", env = given, function() {
      channel$look()
      !is.null(call$cancel)
    })
    makeActiveBinding("reply_type", env = given, function(text) {
      if (missing(text)) return(call$reply_type)
      if (!is.null(text) && !(is.character(text) && length(text) == 1)) {
        stop("call$reply_type must be one string")
      }
      call$reply_type <- text
    })
    given
  }

  # The result is the reply, or an error.
  finish <- function(call, result, error_kind = "error") {
    force(result)
    if (!is.null(call$rejection)) {
      channel$send("reject", call$number, charToRaw(call$rejection))
    } else if (is_error(result)) {
      channel$send(error_kind, call$number, charToRaw(values$describe(result)))
    } else {
      channel$send_content(call, "reply", result)
    }
  }

  # R has no generators. In their place, a function that is returned is called until it gives NULL.
  send_parts <- function(call, next_part) {
    while (!is.null(part <- next_part())) {
      channel$send_content(call, "part", encode(call, part, "\n"))
      channel$look()
      if (identical(call$cancel, "stream")) values$unfit("the call was cancelled")
    }
    raw()
  }

  reply_to <- function(call) {
    value <- values$decode(call$body, data) # Now, or a function that ignores it would not fail.
    result <- if (takes_call) handler(value, argument(call)) else handler(value)
    if (is.function(result)) send_parts(call, result) else encode(call, result)
  }

  answer_each <- function(calls) {
    for (call in calls) {
      finish(call, attempt(
        if (takes_call) withRestarts(reply_to(call), procpool_reject = raw) else reply_to(call)
      ))
    }
  }

  call_with_list <- function(requests, calls) {
    results <- if (takes_call) handler(requests, lapply(calls, argument)) else handler(requests)
    # The length of a matrix or a data frame is not its number of rows.
    if (!(is.list(results) || is.atomic(results)) || length(dim(results)) > 1) {
      values$unfit("a vectorized function must return a list, not ", class(results)[1])
    }
    if (length(results) != length(calls)) {
      values$unfit("the function took a list of ", length(calls), " and returned one of ",
                   length(results))
    }
    if (is.double(results)) results[is.nan(results)] <- NA # In a vector, it is a missing value.
    as.list(results)
  }

  answer_together <- function(calls) {
    calls <- unname(calls)
    requests <- lapply(calls, function(call) attempt(values$decode(call$body, data)))
    fit <- !vapply(requests, is_error, NA)
    Map(finish, calls[!fit], requests[!fit])
    if (!any(fit)) return()
    results <- attempt(call_with_list(requests[fit], calls[fit]))
    if (is_error(results)) {
      for (call in calls[fit]) finish(call, results, if (sum(fit) > 1) "batch-error" else "error")
    } else {
      Map(function(call, result) {
        finish(call, if (is_error(result)) result else attempt(encode(call, result)))
      }, calls[fit], results)
    }
  }

  give_up <- function(...) {
    message(...)
    quit(status = 1)
  }

  need_jsonlite <- function(who, otherwise = "") {
    if (requireNamespace("jsonlite", quietly = TRUE)) return()
    give_up(who, " needs the R package jsonlite; install it", otherwise)
  }

  load_function <- function(file, name) {
    loaded <- attempt(is.list(source(file, keep.source = TRUE)))
    if (is_error(loaded)) give_up(values$describe(loaded))
    functions <- Filter(is.function, as.list(globalenv(), all.names = TRUE, sorted = TRUE))
    if (is.null(functions[[name]])) {
      give_up(file, " has no function ", name, "; it has: ",
              if (length(functions)) toString(names(functions)) else "none")
    }
    functions[[name]]
  }

  if (nzchar(Sys.getenv("PROCPOOL_CONCURRENCY"))) {
    give_up("--concurrency needs an async function, which only Python and Node have; ",
            "use --size for more workers")
  }
  if (data == "json") need_jsonlite("--data json", ", or use --data text")
  handler <- load_function(arguments$file, arguments$name)
  takes_call <- identical(as.list(formals(handler))[2], alist(call = )) # nolint: spaces_inside.
  if (takes_call) need_jsonlite("a function that takes `call`")
  answer <- if (vectorized) answer_together else answer_each
  channel$write_whole(charToRaw(if (takes_call) "ready 2 params\n" else "ready 2\n"))
  while (!is.null(calls <- channel$next_batch())) answer(calls)
})
