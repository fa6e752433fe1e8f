import unittest

from src.greeting import greeting  # type: ignore[import-not-found]


class GreetingTest(unittest.TestCase):
    def test_it_names_the_person(self) -> None:
        assert greeting("Ada") == "Hello, Ada."
