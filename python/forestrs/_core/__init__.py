"""What every estimator is made of: parameters, the base classes and scikit-learn's protocol."""
