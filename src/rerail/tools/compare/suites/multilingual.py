"""Rare tokens suffer first from quantization, and calibration sets are mostly English."""

from random import Random

# For each language: the forms of the request, and their topics.
_LANGUAGES = (
    (
        "请从{n}个方面介绍{}。|请写一篇关于{}的短文，分{n}段。|初学者学习{}时常犯哪{n}个错误？",
        "数据库索引|异步编程|中国茶文化|气候变化|单元测试|太阳系|内存管理|围棋",
    ),
    (
        "{}について、{n}つの観点から説明してください。|{}に関する質問を{n}個作り、それぞれに答えてください。",
        "機械学習|日本の四季|再帰関数|地震|和食|電気自動車|俳句|暗号技術",
    ),
    (
        "{}에 대해 {n}가지 관점에서 설명해 주세요.|{}에 관한 글을 {n}개의 문단으로 써 주세요.",
        "인공지능|한글의 역사|운영체제|재생 에너지|김치|우주 탐사|정렬 알고리즘|도시 계획",
    ),
    (
        "Составь план из {n} пунктов на тему «{}» и раскрой каждый.|Напиши рассказ из {n} частей на тему «{}».",
        "зимний лес|базы данных|освоение космоса|шахматы|озеро Байкал|здоровый сон|железные дороги|многопоточность",
    ),
    (
        "اشرح موضوع {} في {n} نقاط.|اكتب مقالاً من {n} فقرات عن {}.",
        "الطاقة الشمسية|الخط العربي|علم الفلك|تحلية المياه|البرمجة|الصحراء|القهوة|التجارة",
    ),
    (
        "{} के बारे में {n} मुख्य बातें समझाइए।|{} पर {n} अनुच्छेदों का निबंध लिखिए।",
        "मानसून|हिमालय|कंप्यूटर|योग|जल संरक्षण|भारतीय रेल|सौर ऊर्जा|क्रिकेट",
    ),
    (
        "Erkläre das Thema {} in {n} Abschnitten.|Schreibe ein Gedicht mit {n} Strophen zum Thema {}.",
        "Wattenmeer|Buchdruck|Versionsverwaltung|Windkraft|Herbst|Brotbacken|Raumfahrt|Datenschutz",
    ),
    (
        "Dame {n} ideas clave sobre {} y desarrolla cada una.|Escribe un cuento en {n} partes sobre {}.",
        "los volcanes|la selva|las redes neuronales|el flamenco|los faros|la agricultura|el ajedrez|los trenes",
    ),
)


def draw(random: Random) -> str:
    form, topic = (random.choice(options.split("|")) for options in random.choice(_LANGUAGES))
    return form.format(topic, n=random.randint(3, 9))
