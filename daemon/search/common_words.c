/* Lists of function words, folded as terms are. The index holds every word, so they can change freely. */
#include "daemon/search/common_words.h"

#include <stdio.h>
#include <string.h>

#include "daemon/search/terms.h"

static const char english_words[] =
    " about after again all also although am an and another any anyone anything are aren as at be because"
    " been before being both but by can cannot could couldn did didn do does doesn doing don done each"
    " either else ever every explain for from get gets give go got had has hasn have haven having he hello"
    " her here hi him his how if in into is isn it its just know let like ll many may me mean meaning means"
    " might more most much must my need needs no nor not now of often ok on once one only onto or other our "
    "out"
    " over please re really same say says shall she should shouldn since so some someone something still"
    " such tell than thank thanks that the their them then there these they thing this those though through"
    " to too unless until up us ve very want was wasn way we were what when where whether which while who"
    " whom whose why will with within without won would yes yet you your ";

static const char other_words[] =
    /* German */
    " aber als auch auf aus bedeutet bei bitte brauchen braucht das dass dem den der des die ein eine einem "
    "einen einer es"
    " fur gibt ich im ist kann mit muss nach nicht oder sich sie sind soll um und vom von wann warum welche"
    " oft viel welchen welcher welches wenn wer werden wie wir wird wo zu zum zur"
    /* French */
    " au aux avec ce cette comment dans de du elle en est et faire faut il je la le les mon ne ou par pas"
    " peut pour pourquoi qu quand que quel quelle qui quoi se signifie sont sur un une"
    /* Spanish, Portuguese and Italian */
    " al che como con cosa cual cuando da debo del della di donde el em gli hay las lo los mi nao non onde"
    " os para perche por puedo qual quale quando si significa sono su uma una"
    /* Dutch */
    " dat een het hoe ik kan moet niet op te van voor waar waarom wat welke zijn"
    /* Russian */
    " в где для если за и из как какои когда ли на не о по почему с что это я ";

static const char characters[] =
    /* Chinese */
    "的了是在吗嗎呢吧啊么麼什怎如何哪谁誰我你您他她它们們这這那个個些和与與或及请請问問该該要有没沒不很都也就"
    "把被为為以可"
    "多少样樣办辦意思"
    /* Japanese grammar */
    "のはをにかてともへやすまたいるれうなくしこそあつっんらりよさきえけせおめわがでどだずぐべ"
    /* Korean particles and endings */
    "은는이가을를의에도요까니습합무엇어떻게";

static const char code_labels[] =
    " alarm alarme alarma code codes codigo defaut erreur error errors fault faults fehler fehlercode message"
    " number storung warning 错误 錯誤 故障 报警 代码 エラ ラー アラ ーム コー ード ";

static const char code_announcements[] = " alarm alarme alarma code codigo defaut displays erreur error "
                                         "fault fehler fehlercode reports shows storung"
                                         " trip warning ";

/* Those whose names are also ordinary words, such as Delta and Sick, are left to their capitals. */
static const char makes[] =
    " abb baldor balluff beckhoff bosch caterpillar cummins danfoss eaton emerson "
    "endress"
    " fanuc festo flowserve fuji grundfos heidenhain hitachi honeywell ifm inovance kaeser keyence krohne "
    "ksb kuka"
    " lenze mitsubishi moxa nidec omron panasonic pilz rexroth rockwell schneider siemens skf sulzer toshiba"
    " turck vacon wago weg weidmuller wilo yaskawa yokogawa ";

static const char date_words[] =
    " monday tuesday wednesday thursday friday saturday sunday january february march april june july august"
    " september october november december ";

static bool is_listed(const char *list, const char *term)
{
    char spaced[TERM_BYTES + 2];
    snprintf(spaced, sizeof spaced, " %.*s ", (int)strcspn(term, "_"), term);
    return strstr(list, spaced);
}

bool is_common_word(const char *word)
{
    return !word[1] || is_english_word(word) || is_listed(other_words, word);
}

bool is_english_word(const char *word)
{
    return is_listed(english_words, word);
}

bool announces_code(const char *term)
{
    return is_listed(code_announcements, term);
}

bool is_make(const char *word)
{
    return is_listed(makes, word);
}

bool is_date_word(const char *word)
{
    return is_listed(date_words, word);
}

bool is_code_label(const char *term)
{
    return is_listed(code_labels, term);
}

bool is_common_character(const char *character)
{
    return strstr(characters, character);
}
