# Turns requests into values, and results and errors into bytes.
max_summary <- 1000
max_traceback <- 8000

# A request or a result of the wrong form. It has no traceback worth showing.
unfit <- function(...) stop(errorCondition(paste0(...), class = "procpool_unfit"))
is_error <- function(value) inherits(value, "error")
first_line <- function(error) sub("\n.*", "", conditionMessage(error), useBytes = TRUE)
form_of <- function(data) if (data == "json") "JSON" else data

# jsonlite gives these strings a meaning of its own: {"country": "NA"} would lose its country.
# With a mark in front, which Unicode reserves for such use, they pass for any other string.
mark <- "\ufdd0"
special_keys <- '([{,]\\s*")((?:\\$date|_row)"\\s*:)'
special_values <- '([\\[,:]\\s*")((?:NA|NaN|-?Inf)")'
marked <- paste0("^", mark, "(\\$date|_row|NA|NaN|-?Inf)$")

# Among numbers, "NA" keeps its meaning, since that is how jsonlite writes a missing one.
unmark <- function(value, with_meanings) {
  if (is.list(value)) {
    for (index in which(lengths(unclass(value)) > 0)) {
      value[[index]] <- unmark(value[[index]], with_meanings[[index]])
    }
    if (!is.null(names(value))) names(value) <- sub(marked, "\\1", names(value))
  } else if (is.character(value)) {
    among_numbers <- !is.character(with_meanings) && !all(is.na(value) | grepl(marked, value))
    if (among_numbers) value <- with_meanings else value[] <- sub(marked, "\\1", value)
  }
  value
}

parse_json <- function(text) {
  # Not fromJSON, which would take a request for the name of a file or a URL.
  parse <- function(text) jsonlite::parse_json(text, simplifyVector = TRUE)
  if (grepl("\\u", text, fixed = TRUE)) check_escapes(text)
  if (!grepl('"(?:\\$date|_row|NA|NaN|-?Inf)"', text, perl = TRUE)) return(parse(text))
  replacement <- paste0("\\1", mark, "\\2")
  text <- gsub(special_keys, replacement, text, perl = TRUE)
  unmark(parse(gsub(special_values, replacement, text, perl = TRUE)), parse(text))
}

# jsonlite would cut the string short, or put a question mark there.
check_escapes <- function(text) {
  text <- gsub("(?i)\\\\\\\\|\\\\ud[89ab]..\\\\ud[c-f]..", "-", text, perl = TRUE, useBytes = TRUE)
  if (grepl("\\u0000", text, fixed = TRUE, useBytes = TRUE)) stop("R's strings cannot hold a NUL")
  if (grepl("(?i)\\\\ud[89a-f]", text, perl = TRUE, useBytes = TRUE)) {
    stop("R's strings cannot hold half of a surrogate pair")
  }
}

decode <- function(request, data) {
  if (data == "bytes") return(request)
  tryCatch({
    if (any(request == 0)) stop("R's strings cannot hold a NUL")
    text <- rawToChar(request)
    if (!validUTF8(text)) stop("it is not valid UTF-8")
    Encoding(text) <- "UTF-8"
    if (data == "json") parse_json(text) else text
  }, error = function(error) {
    unfit("the request is not ", form_of(data), " (see --data): ", first_line(error))
  })
}

# Left alone, jsonlite would turn NaN into null and a function into its source. `place` names the
# value, and is only worked out for an error.
check_json <- function(value, hint, place = "result") {
  if (is.list(value)) {
    items <- unclass(value)
    for (index in seq_along(items)) check_json(items[[index]], hint, step_to(place, items, index))
  } else if (is.function(value) || (is.environment(value) && !is.object(value))) {
    stop("JSON has no ", class(value)[1], ", at ", place)
  } else if (is.double(value) && any(is.nan(value) | is.infinite(value))) {
    stop("JSON has no NaN or Inf, at ", place)
  } else if (length(value) > 1 && !is.null(names(value))) {
    hint(paste("the function returned a vector with names, which becomes an array without them;",
               "to keep them, return as.list(vector)"))
  }
}

step_to <- function(place, items, index) {
  name <- names(items)[index]
  if (isTRUE(name != "")) paste0(place, "$", name) else paste0(place, "[[", index, "]]")
}

encode <- function(value, data, hint) {
  force(value)
  tryCatch({
    if (data == "json") {
      check_json(value, hint)
      value <- jsonlite::toJSON(value, auto_unbox = TRUE, digits = NA, null = "null", na = "null")
    }
    fits <- if (data == "bytes") is.raw(value) else is.character(value) && length(value) == 1
    if (!fits || anyNA(value)) stop("it is ", class(value)[1], " of length ", length(value))
    if (is.raw(value)) as.vector(value) else charToRaw(enc2utf8(value))
  }, error = function(error) unfit("the result is not ", form_of(data), ": ", first_line(error)))
}

# The expression's value, or its error, with the calls that led there from the user's files.
attempt <- function(expression) {
  seen <- new.env()
  tryCatch(
    withCallingHandlers(expression, error = function(error) seen$calls <- sys.calls()),
    error = function(error) {
      in_files <- Filter(function(call) !is.null(attr(call, "srcref")), seen$calls)
      structure(error, traceback = unique(vapply(in_files, describe_call, "")))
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
