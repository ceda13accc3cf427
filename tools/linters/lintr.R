# Lints the R files that are named, and fails if it finds anything.
linters <- lintr::linters_with_defaults(
  line_length_linter = lintr::line_length_linter(100),
  cyclocomp_linter = NULL # It takes all that is inside `local` for one function.
)
found <- lapply(commandArgs(trailingOnly = TRUE), lintr::lint, linters = linters)
for (lints in found) print(lints)
quit(status = any(lengths(found) > 0))
