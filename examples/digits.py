"""Write scikit-learn's digits as digits.train.svm and digits.test.svm in the working folder."""

from sklearn.datasets import dump_svmlight_file, load_digits
from sklearn.model_selection import train_test_split

X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)
dump_svmlight_file(X_train, y_train, "digits.train.svm", zero_based=False)
dump_svmlight_file(X_test, y_test, "digits.test.svm", zero_based=False)
