# Reads "train" and "test", and writes the seconds to fit, the seconds to predict and the predictions.
library(rpart)
arguments <- as.integer(commandArgs(trailingOnly = TRUE))
read_table <- function(path, width) {
  as.data.frame(matrix(readBin(path, "double", file.size(path) / 8), ncol = width, byrow = TRUE))
}
train <- read_table("train", arguments[1] + 1)
test <- read_table("test", arguments[1])
names(train)[ncol(train)] <- "y"
if (arguments[2] > 0) train$y <- factor(train$y)

control <- rpart.control(minsplit = 2, minbucket = 1, cp = 0, xval = 10, maxcompete = 0, maxsurrogate = 0)
set.seed(0)
fit_s <- system.time(tree <- rpart(y ~ ., train, control = control))[["elapsed"]]
tree <- prune(tree, cp = tree$cptable[which.min(tree$cptable[, "xerror"]), "CP"])
predict_s <- system.time(predicted <- predict(tree, test))[["elapsed"]]
writeBin(c(fit_s, predict_s, t(predicted)), "result")
