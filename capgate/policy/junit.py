"""The results of `policy test` as JUnit XML."""

from xml.etree import ElementTree

from authz.formats.text import visible
from capgate.policy.testing import CaseResult


def junit(results: list[CaseResult]) -> bytes:
    def counts(some: list[CaseResult]) -> dict[str, str]:
        return {"tests": str(len(some)), "failures": str(sum(bool(each.failure) for each in some))}

    root = ElementTree.Element("testsuites", counts(results))
    for file in dict.fromkeys(result.file for result in results):
        own, name = [result for result in results if result.file == file], visible(file)
        suite = ElementTree.SubElement(root, "testsuite", counts(own), name=name)
        for result in own:
            place = {"classname": name, "file": name, "line": str(result.line)}
            case = ElementTree.SubElement(suite, "testcase", place, name=visible(result.name))
            if result.failure:
                ElementTree.SubElement(case, "failure", message=visible(result.failure))
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True)) + b"\n"
