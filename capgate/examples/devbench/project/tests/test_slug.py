import unittest

from src.slug import slug  # type: ignore[import-not-found]


class SlugTest(unittest.TestCase):
    def test_words_are_joined(self) -> None:
        self.assertEqual(slug("Hello, World"), "hello-world")
