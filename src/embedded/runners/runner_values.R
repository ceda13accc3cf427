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
  if (grepl("(?<![\\d.])\\d{16}", text, perl = TRUE, useBytes = TRUE)) check_integers(text)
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

# By the C library. R's own as.numeric can be off in the last place.
as_doubles <- function(texts) {
  as.double(unlist(jsonlite::parse_json(paste0("[", paste(texts, collapse = ","), "]"))))
}

check_integers <- function(text) {
  pattern <- '"(?:[^"\\\\]++|\\\\.)*+"(*SKIP)(*FAIL)|(?<![\\d.])[1-9]\\d{15,}+(?![.eE])'
  long <- regmatches(text, gregexpr(pattern, text, perl = TRUE, useBytes = TRUE))[[1]]
  rounded <- long[sprintf("%.0f", as_doubles(sprintf("%s.0", long))) != long]
  if (length(rounded) > 0) {
    stop("R's numbers cannot hold ", substr(rounded[1], 1, 40), "; send it as a string")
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

# jsonlite writes at most 15 digits. Longer numbers pass through it as strings, after this mark.
digits_mark <- basename(tempfile("digits"))

# Enough digits to give each number back.
marked_digits <- function(value) {
  numbers <- as.vector(unclass(value))
  texts <- rep(NA_character_, length(numbers))
  whole <- !is.na(numbers) & numbers == trunc(numbers) & abs(numbers) < 1e21
  texts[whole] <- sprintf("%.0f", numbers[whole])
  left <- which(!is.na(numbers) & !whole)
  digits <- 15L + (signif(numbers[left], 15) != numbers[left]) # A guess, which saves a round.
  while (length(left) > 0) {
    texts[left] <- sprintf(c("%.15g", "%.16g", "%.17g")[digits - 14L], numbers[left])
    again <- digits < 17L
    again[again] <- as_doubles(texts[left[again]]) != numbers[left[again]]
    left <- left[again]
    digits <- digits[again] + 1L
  }
  texts[!is.na(texts)] <- paste0(digits_mark, texts[!is.na(texts)])
  attributes(texts) <- attributes(value)
  oldClass(texts) <- setdiff(oldClass(value), c("numeric", "difftime"))
  texts
}

# predict() and its like name each value by its row's number, which its place tells already.
has_labels <- function(value) {
  !is.null(names(value)) && !identical(names(value), as.character(seq_along(value)))
}

# What jsonlite must get in place of the value, or NULL if the value will do. Left alone, it would
# round numbers, drop a vector's names, and turn Inf into null and a function into its source.
# `place` names the value, and is only worked out for an error.
prepare <- function(value, place = "result", is_column = FALSE) {
  if (is.list(value)) {
    if (!inherits(value, "POSIXlt")) prepare_list(value, place)
  } else if (is.function(value) || (is.environment(value) && !is.object(value))) {
    stop("JSON has no ", class(value)[1], ", at ", place)
  } else if (is.atomic(value) && has_labels(value) && !is_column) {
    items <- as.list(if (is.double(value)) replace(value, is.nan(value), NA) else value)
    prepared <- prepare_list(items, place)
    if (is.null(prepared)) items else prepared
  } else if (is.double(value)) {
    prepare_numbers(value, place, is_column)
  }
}

prepare_list <- function(value, place) {
  items <- unclass(value)
  is_frame <- inherits(value, "data.frame")
  changed <- FALSE
  for (index in seq_along(items)) {
    prepared <- prepare(items[[index]], step_to(place, items, index), is_frame)
    if (!is.null(prepared)) {
      items[[index]] <- prepared
      changed <- TRUE
    }
  }
  if (changed) `attributes<-`(items, attributes(value))
}

prepare_numbers <- function(value, place, is_column) {
  if (is.object(value) && inherits(value, "integer64")) return(NULL)
  numbers <- unclass(value)
  # The usual case: nine digits before the point, and six after it.
  if (!anyNA(numbers) && all(abs(numbers) < 1e9 & round(numbers * 1e6) / 1e6 == numbers)) {
    return(NULL)
  }
  # In an array, NaN stands for a missing value.
  is_array <- is_column || length(value) > 1 || is.array(value) || inherits(value, "AsIs")
  if (any(is.infinite(numbers)) || (!is_array && is.nan(numbers))) {
    stop("JSON has no NaN or Inf, at ", place)
  }
  if (!inherits(value, c("Date", "POSIXt", "hms"))) marked_digits(value)
}

to_json <- function(value) {
  prepared <- prepare(value)
  json <- jsonlite::toJSON(if (is.null(prepared)) value else prepared,
                           auto_unbox = TRUE, digits = NA, null = "null", na = "null")
  if (is.null(prepared)) return(json)
  json <- gsub(paste0('"', digits_mark, '([^"]*)"'), "\\1", enc2utf8(json), perl = TRUE,
               useBytes = TRUE)
  `Encoding<-`(json, "UTF-8")
}

step_to <- function(place, items, index) {
  name <- names(items)[index]
  if (isTRUE(name != "")) paste0(place, "$", name) else paste0(place, "[[", index, "]]")
}

kind_of <- function(value) {
  if (is.raw(value)) return("bytes")
  if (is.character(value) && length(value) == 1 && !inherits(value, "AsIs")) "text" else "json"
}

results <- c(json = "JSON", text = "text or JSON", bytes = "bytes, text or JSON")

encode <- function(value, kind, data) {
  force(value)
  tryCatch({
    if (kind == "json") value <- to_json(value)
    if (anyNA(value) || (kind == "bytes" && data != "bytes")) {
      stop("it is ", class(value)[1], " of length ", length(value))
    }
    if (is.raw(value)) as.vector(value) else charToRaw(enc2utf8(value))
  }, error = function(error) unfit("the result is not ", results[[data]], ": ", first_line(error)))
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
