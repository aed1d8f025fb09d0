# SuSiE (Wang et al., 2020) with its defaults, on a column for every main effect and every pair.
#
# choices.py calls it with a folder that has X.csv, y.csv and new.csv. It writes each term's columns
# and inclusion probability to terms.csv, its predictions to predicted.csv, and the seconds that it
# took to seconds.csv.

setwd(commandArgs(trailingOnly = TRUE)[1])
invisible(loadNamespace("susieR"))
read <- function(name) as.matrix(read.csv(name, header = FALSE))
write <- function(values, name) write.table(values, name, sep = ",", row.names = FALSE, col.names = FALSE)
X <- read("X.csv")
center <- colMeans(X)
pairs <- combn(ncol(X), 2)
expand <- function(rows) {
  rows <- sweep(rows, 2, center)
  cbind(rows, rows[, pairs[1, ]] * rows[, pairs[2, ]])
}

seconds <- system.time(fit <- susieR::susie(expand(X), read("y.csv")[, 1]))[["elapsed"]]
write(cbind(c(seq_along(center), pairs[1, ]) - 1, c(0 * center, pairs[2, ]) - 1, fit$pip), "terms.csv")
write(predict(fit, expand(read("new.csv"))), "predicted.csv")
write(seconds, "seconds.csv")
