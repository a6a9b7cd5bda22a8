"""What counts as the right answer. Every expected value follows from the meaning of the words."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tracks.kit.answers.normalise import token_f1
from tracks.kit.answers.reading import choice
from tracks.kit.questions.files import Question, Reference
from tracks.kit.questions.metrics import score_answer

OPTIONS = {"A": "Cyst", "B": "E. coli abscess", "C": "Mass", "D": "Hepatitis B", "E": "Normal"}


def score(answer, reference, question="Is there a pleural effusion?"):
    return score_answer(Question(question, (), {}), Reference(reference), answer).score


@pytest.mark.parametrize(
    ("answer", "reference"),
    [
        ("Yes, it is.", "yes"),
        ("**Yes**", "Yes"),
        ("The answer is: no.", "No"),
        ("Yes, no doubt about it", "yes"),
        ("No, there is not.", "no"),
        ("No pleural effusion is seen.", "no"),
        ("no there isn't", "no"),
        ("No\nThe angles are sharp", "no"),
        ("absent", "no"),
        ("True", "yes"),
        ("x ray", "x-ray"),
        ("Xray", "X–Ray"),
        ("the liver.", "Liver"),
        ("a mass in the lung", "mass in lung"),
        ("Answer: liver", "liver"),
        ("2.50cm", "2.5 cm"),
        (".5 centimetres", "0.5 cm"),
        ("two", "2"),
        ("2.0", "2"),
        ("none", "0"),
        ("1,000", "1000"),
        ("−100 HU", "-100 HU"),
        ("+5", "5"),
        ("2–3 cm", "2 to 3 cm"),
        ("2 - 3", "2-3"),
        ("2.5 × 1.7 cm", "2.5x1.7cm"),
        ("50 percent", "50%"),
        ("<5 mm", "less than 5 mm"),
        ("≥ 5", ">=5"),
        ("fourth ventricle", "4th ventricle"),
        ("T2 weighted", "T2-weighted"),
        ("CD20 positive", "CD20+"),
        ("ER negative", "ER(-)"),
        ("R MCA", "right middle cerebral artery"),
        ("P.A.", "PA"),
        ("A.P.", "AP"),
        ("H & E", "H and E"),
        ("Sjogren’s", "Sjögren's"),  # noqa: RUF001
        ("ＣＴ", "ct"),  # noqa: RUF001
        ("li\u200bver", "liver"),
        ("气胸。", "气胸"),
        ("- liver", "liver"),
        ("?", "?"),
        ("yes", "Y"),
        ("no", "0"),
        ("1", "1"),
        ("yes", "Present"),
        ("No obvious effusion is noted", "no"),
        ("**T2***", "T2 star"),
        ("**T2**", "T2"),
        ("2*3 cm", "2 x 3 cm"),
        ("<think>Is the answer: no? The angle is blunt.</think>\n<answer>Yes</answer>", "yes"),
        ("It could be the spleen.</think> liver", "liver"),
        ("**Answer:** liver\n**Explanation:** it is large", "liver"),
        ("The final answer is $\\boxed{\\text{liver}}$", "liver"),
        ("Final Answer: The final answer is $\\boxed{2.5}$ cm. I hope it is correct.", "2.5 cm"),
        ("\\[ \\boxed{2.5\\,\\mathrm{cm}} \\]", "2.5 cm"),
        ("<answer><|begin_of_box|>Yes<|end_of_box|></answer>", "yes"),
        ('```json\n{"reasoning": "no fluid, yes", "answer": "no"}\n```', "no"),
        ("liver<|im_end|>", "liver"),
        ("Answer: spleen\nOn a second look it lies on the right.\nANSWER: liver", "liver"),
        ("Answer: no\nOn a second look the angle is blunt.\nAnswer: yes", "yes"),
        ("The answer is liver.\nWhy the others fail:\nSpleen: too small.", "liver"),
        ("The answer is the liver because it lies on the right", "liver"),
        ("Answer: liver. This answer is based on its size.", "liver"),
        ("Answer: liver\nThe answer is clear from the size of the organ.", "liver"),
        ("### Final Answer\nE. coli\n\nIt is the commonest cause.", "E. coli"),
        ("Liver. It is enlarged.", "liver"),
        ("Answer: Liver\nConfidence: high", "liver"),
        ("Answer: liver - it lies on the right", "liver"),
        ("Answer: No.\nA blunt angle would have meant yes.", "no"),
        ("Yes. I cannot determine its size.", "yes"),
        ("The angle is blunt.\n\nYes", "yes"),
    ],
)
def test_the_same_answer_matches(answer, reference):
    assert score(answer, reference) == 1


@pytest.mark.parametrize(
    ("answer", "reference"),
    [
        ("2.5 cm", "25 cm"),
        ("2,5 cm", "25 cm"),
        ("2-5 cm", "25 cm"),
        ("2 5", "25"),
        ("2-5", "2.5"),
        (".5", "5"),
        ("100", "10"),
        ("100 HU", "-100 HU"),
        ("HU -100", "HU 100"),
        ("-.5", ".5"),
        ("-100 to -50", "-100 to 50"),
        ("<5 mm", ">5 mm"),
        ("5 mm", "<5 mm"),
        ("1/2", "12"),
        ("1/2", "1:2"),
        ("1½", "11/2"),
        ("10³", "103"),
        ("5 mm", "5 cm"),
        ("5%", "5"),
        ("CD20+", "CD20-"),
        ("CD20", "CD20-"),
        ("ER+/PR-", "ER-/PR+"),
        ("↑ sodium", "↓ sodium"),
        ("T1", "T2"),
        ("grade I-II", "grade III"),
        ("hepatitis", "hepatitis A"),
        ("a typical cell", "atypical cell"),
        ("left 5", "L5"),
        ("left or right", "left"),
        ("left right", "left"),
        ("not liver", "liver"),
        ("liver, spleen, kidney", "liver"),
        ("Answer: liver or answer: spleen", "spleen"),
        ("<answer>liver</answer><answer>spleen</answer>", "liver"),
        ("<answer>yes</answer> <answer>no</answer>", "yes"),
        ("<answer>no</answer> <answer>yes</answer>", "no"),
        ("<think>liver</think>", "liver"),
        ("肝", "肺"),
        ("दिल", "दाल"),
        ("!", "?"),
        ("the", "a"),
        ("yes, a nodule", "no"),
        ("yes no", "yes"),
        ("yes no", "no"),
        ("Yes/No", "yes"),
        ("yes and no", "yes"),
        ("Yes. No.", "yes"),
        ("no, yes", "no"),
        ("Yes, or maybe not.", "yes"),
        ("No idea", "no"),
        ("No way to tell", "no"),
        ("No, I cannot determine that", "no"),
        ("not sure", "no"),
        ("normal", "no"),
        ("nodule", "no"),
        ("no-show", "no"),
        ("yesterday", "yes"),
        ("N/A", "no"),
        ("no", "1"),
        ("T2", "T2*"),
        ("2*3 cm", "23 cm"),
        ("No, I cannot see the image", "no"),
        ("Yes 0.2 No 0.8", "yes"),
        ("Answer: liver\nAnswer: spleen", "liver"),
        ("Answer: liver\nspleen\nkidney", "liver"),
        ("Liver. Spleen. Kidney.", "liver"),
        ("Answer: liver. Or maybe the spleen, which is as large.", "liver"),
        ("\\boxed{liver} or \\boxed{spleen}", "spleen"),
        ("\\boxed{liver} or spleen", "liver"),
        ("The answer is spleen or \\boxed{liver}", "liver"),
        ("The answer is not liver", "liver"),
        ("1. The liver is enlarged", "1"),
        ("Answer: yes\nFinal answer: yes or no", "yes"),
        ("Answer: yes. Or maybe not.", "yes"),
        ("Answer: yes\nAnswer: I don't know", "yes"),
        ("yes\nno", "no"),
        ("Answer: liver; upper pole of left kidney", "liver"),
        ("Answer: Yes\nActually, no.", "yes"),
    ],
)
def test_another_answer_does_not_match(answer, reference):
    assert score(answer, reference) == 0


def test_no_as_a_determiner_answers_only_the_question_about_that_thing():
    assert score("No abnormality", "no", "Is there an abnormality?") == 1
    assert score("No abnormality", "no", "Is this image normal?") == 0
    assert score("No image", "no", "Is this image normal?") == 0


def test_a_word_stands_for_yes_or_no_as_the_question_has_it():
    assert score("absent", "yes", "Is the left kidney absent?") == 1
    assert score("present", "yes", "Is the left kidney absent?") == 0
    assert score("yes", "1", "How many kidneys are there?") == 0


@pytest.mark.parametrize(
    ("answer", "letter"),
    [
        ("C", "C"),
        ("c", "C"),
        (" (c). ", "C"),
        ("**C**", "C"),
        ("\\boxed{C}", "C"),
        ("'C'", "C"),
        ("C. Mass", "C"),
        ("c) mass", "C"),
        ("C - a large mass", "C"),
        ("C mass", "C"),
        ("Option C", "C"),
        ("option c", "C"),
        ("The answer is C.", "C"),
        ("the answer is c", "C"),
        ("The answer is A because it is anechoic", "A"),
        ("Answer: C\nA cyst would be anechoic.", "C"),
        ("C\n\nA cyst would be anechoic.", "C"),
        ("C. A cyst would be anechoic.", "C"),
        ("I think a mass, so C", "C"),
        ("i think a mass, so c", "C"),
        ("A solid lesion is seen, so C.", "C"),
        ("Not A, but C", "C"),
        ("A is wrong. C is right.", "C"),
        ("C, not A or B", "C"),
        ("The answer is A. No, wait. Final answer: C", "C"),
        ("mass", "C"),
        ("A mass", "C"),
        ("E. coli abscess", "B"),
        ("B. E. coli abscess", "B"),
        ("hepatitis B", "D"),
        ("D. Hepatitis B", "D"),
        ("Low vitamin D, so E", "E"),
        ("Answer: C\nExplanation: A is a cyst, B is an abscess.", "C"),
        ("The answer is C, a mass", "C"),
        ("\\boxed{\\text{C}}", "C"),
        ("<answer>C</answer>", "C"),
        ("<think>Option A is anechoic. The answer is A?</think><answer> C. Mass </answer>", "C"),
        ("<answer>A</answer><answer>C</answer>", None),
        ("Mass (C)", "C"),
        ("Mass (A)", None),
        ("Cyst or C", None),
        ("N/A", None),
        ("I don't think it is A.", None),
        ("Option A can be excluded", None),
        ("A or C", None),
        ("A, C", None),
        ("A C", None),
        ("a c", None),
        ("A B C D E", None),
        ("A/C", None),
        ("AC", None),
        ("option a or c", None),
        ("C (or maybe A)", None),
        ("A. Cyst C. Mass", None),
        ("A. Mass", None),
        ("C. Mass or cyst", None),
        ("cyst or mass", None),
        ("Not C", None),
        ("Neither A nor C", None),
        ("A lesion is seen", None),
        ("E. coli", None),
        ("C-reactive protein", None),
        ("B cell lymphoma", None),
        ("F", None),
        ("2", None),
        ("<answer><|begin_of_box|>B<|end_of_box|></answer>", "B"),
        ("Answer: A\nOn a second look the wall is thick.\nANSWER: B", "B"),
        ("The answer is B.\nWhy the others fail:\nA. Cyst: thin wall.", "B"),
        ("ANSWER: Don't know", None),
        ("<answer>A</answer> No, the wall is thick. <answer>B</answer>", "B"),
        ("The answer is B. A is a thin-walled lesion, and C is solid.", "B"),
        ("The answer is B because A is thin-walled.", "B"),
        ("The answer is B. Mass effect is absent.", "B"),
        ("The answer is (B).\n\nA. Cyst\nToo thin.\n\nC. Mass\nSolid.", "B"),
        ("**B**\n\nA. Cyst: thin wall.\nC. Mass: solid.", "B"),
        ("A. Cyst: no.\nB. E. coli abscess: yes.\nC. Mass: no.\n\nB", "B"),
        ("A. Cyst: no.\nC. Mass: yes.\nThe correct option is **C. Mass**.", "C"),
        ("Answer: C. The answer is not A, and a tempting answer is D.", "C"),
        ("Answer: C. If it were anechoic, the answer would be A.", "C"),
        ("Answer: C. The answer is evident on the scan.", "C"),
        ("The answer is mass. A cyst would be anechoic.", "C"),
        ("The answer is A. Wait, it's C.", "C"),
        ('{"answer": "C", "why": "A is anechoic"}', "C"),
        ("答案是C。", "C"),
        ("Answer: C</s>", "C"),
        ("Answer: C\nFinal answer: A or C", None),
        ("Answer: C\nThe answer is unknown.", None),
        ("The answer is C. Or maybe A.", None),
        ("The answer is C. However, it could also be A.", None),
        ("The answer is C. A is also possible.", None),
        ("The answer is C because it is solid, or maybe A", None),
        ("Answer:\nA. Cyst\nC. Mass", None),
        ("Answer: A. Mass", None),
        ("A\nC", None),
        ("A. Cyst\nThin.\nB. E. coli abscess\nThick.", None),
        ("\\boxed{A} or \\boxed{C}", None),
        ("\\boxed{A, C}", None),
        ("Option B is correct.\nA. Cyst: thin wall.", "B"),
        ("The likeliest is:\n\n**C. Mass**\n\nA. Cyst: thin wall.", "C"),
        ("Answer: B (option A would be thin-walled)", "B"),
        ("Answer: a solid lesion - C", "C"),
        ("The answer is B. Some would say the answer is A.", "B"),
        ("The answer is B. On reflection, C is correct.", "C"),
        ("Answer: B. It could be C too.", None),
        ("Answer: B; C", None),
        ("Answer: A mass. It is solid.", "C"),
        ("A is correct. C is correct.", None),
    ],
)
def test_the_chosen_letter(answer, letter):
    assert choice(answer, OPTIONS) == letter


def test_the_pronoun_is_not_the_ninth_option():
    options = {letter: f"text {letter * 2}" for letter in "ABCDEFGHIJ"}
    assert choice("I choose C", options) == "C"
    assert choice("I", options) == "I"


def test_a_letter_wins_over_an_option_whose_text_is_that_letter():
    assert choice("A", {"A": "B", "B": "A"}) == "A"


def test_token_f1_counts_repeats():
    assert token_f1("left lower lobe", "the left upper lobe") == pytest.approx(2 / 3)
    assert token_f1("lobe lobe lobe", "lobe") == pytest.approx(1 / 2)


@given(st.text(min_size=1).map(str.strip).filter(bool))
def test_any_reference_matches_itself(text):
    assert score(text, text) == 1


@given(st.decimals(-999, 999, places=2), st.decimals(-999, 999, places=2))
def test_numbers_match_only_when_equal(first, second):
    assert score(f"{first} mm", f"{float(second)}mm") == (first == second)


@given(st.lists(st.sampled_from(["yes", "no", "or", "not", ",", ".", "answer:", "a"]), min_size=1))
def test_no_answer_is_right_for_both_yes_and_no(words):
    assert score(" ".join(words), "yes") + score(" ".join(words), "no") <= 1
