# The worker's side of the second tagged framing: calls come in, and their answers go out.
look_interval <- 0.005 # Seconds. A call that looks for its cancel more often pays little for it.

# R cannot use a descriptor, only open it again. The "e" keeps the new ones from child processes.
requests <- file("/dev/fd/3", "reb", raw = TRUE)
answers <- file("/dev/fd/4", "web", raw = TRUE)
request_path <- local({
  paths <- setdiff(list.files("/dev/fd", full.names = TRUE), "/dev/fd/3")
  paths[which(Sys.readlink(paths) == Sys.readlink("/dev/fd/3"))[1]]
})
parallel:::closeFD(3:4)

# Scripts tidy up with closeAllConnections(), which finds them by this function.
local({
  all_connections <- getAllConnections
  unlockBinding("getAllConnections", baseenv())
  others <- function() setdiff(all_connections(), c(requests, answers))
  assign("getAllConnections", others, baseenv())
  lockBinding("getAllConnections", baseenv())
})

worker <- new.env()
worker$pid <- Sys.getpid()
worker$next_look <- 0

in_fork <- function() Sys.getpid() != worker$pid

# A fork that comes back to the runner would answer its parent's calls. It must not quit, which
# would remove the temporary directory that the two share.
leave_if_fork <- function() {
  if (in_fork()) tools::pskill(Sys.getpid(), tools::SIGKILL)
}

write_whole <- function(bytes) {
  leave_if_fork()
  writeBin(bytes, answers)
  flush(answers)
}

send <- function(kind, number, body) {
  write_whole(c(charToRaw(sprintf("%s %s %d\n", kind, number, length(body))), body))
}

# Its kind, number and body, or NULL at the end.
read_message <- function() {
  header <- readLines(requests, 1)
  if (length(header) == 0) return(NULL)
  words <- strsplit(header, " ", fixed = TRUE)[[1]]
  list(kind = words[1], number = words[2], body = readBin(requests, "raw", as.integer(words[3])))
}

# Waits for one. A lone call is a batch of one. Each call is an environment, which may also get a
# `cancel`, a `reply_type`, and a `rejection`, which is the answer whatever the function does next.
next_batch <- function() {
  calls <- list()
  size <- 1
  about <- NULL
  while (length(calls) < size) {
    message <- read_message()
    if (is.null(message)) return(NULL)
    switch(message$kind, batch = size <- as.integer(message$number), about = about <- message$body,
           call = {
             calls[[message$number]] <- list2env(c(message, list(about = about)))
             about <- NULL
           })
  }
  # --preload forks the worker inside its first read.
  if (is.null(worker$running)) worker$pid <- Sys.getpid()
  worker$running <- calls
  calls
}

# Lets a busy call learn of its cancel, which is all that procpool sends during a call.
# R cannot ask whether a read would block. So this sends itself a message, and reads up to that.
look <- function() {
  now <- proc.time()[[3]]
  if (now < worker$next_look || in_fork()) return()
  worker$next_look <- now + look_interval
  own_end <- file(request_path, "wb", raw = TRUE)
  writeLines("look 0 0", own_end)
  close(own_end)
  while (!is.null(message <- read_message()) && message$kind != "look") {
    call <- worker$running[[message$number]] # The cancel may have crossed with the answer.
    if (message$kind == "cancel" && !is.null(call)) call$cancel <- rawToChar(message$body)
  }
}

# A part or the reply, after its type if that is new.
send_content <- function(call, kind, body) {
  force(body)
  if (!is.null(call$reply_type) && !identical(call$reply_type, call$sent_type)) {
    send("type", call$number, charToRaw(enc2utf8(call$sent_type <- call$reply_type)))
  }
  send(kind, call$number, body)
}
