/* English words that manuals and those who ask about them use for the same thing. The index holds nothing of
 * this, so the list can change freely. */
#include "daemon/search/thesaurus.h"

#include <string.h>

#include "base/slice.h"
#include "base/util.h"

/* A comma ends a group, and a hyphen joins the two words of a phrase. Words are folded as terms are. */
static const char groups[] =
    "administrator admin root superuser,allow permit grant authorize admit,aluminum aluminium,"
    "amount quantity volume capacity,analog analogue,authentication auth,author creator founder wrote,"
    "automatic auto,behavior behaviour,big large huge,blocked clogged jammed stuck obstructed,bolt screw,"
    "broken damaged defective faulty failed dead bad,build compile,button key switch,"
    "buzzer beeper beep horn audible,cable wire cord lead,calculate compute estimate,calibrate tune adjust,"
    "cancel abort interrupt,cause reason,center centre,certificate cert,"
    "change modify alter adjust edit override,cheap inexpensive,"
    "check verify inspect examine validate confirm,choose select pick,clean wash rinse flush wipe,"
    "cold freeze frost,color colour,communicate talk speak,computer machine host system box pc,"
    "configuration config conf,connect attach plug hook wire,contact reach email mail,"
    "continue resume proceed,control manage,copy duplicate clone,correct right proper valid,cost price,"
    "count number how-many,cover lid cap,create make generate produce,current amp ampere amperage,"
    "daemon service process,danger hazard risk unsafe,date day,decrease reduce lower,"
    "default normally usually typically standard,device unit equipment hardware appliance,"
    "different distinct,directory folder path location,dirt dirty dust contamination,"
    "disable deactivate turn-off suppress inhibit,disconnect unplug detach,disk disc,"
    "documentation manual guide,drain empty,enable activate turn-on,encrypt encryption ssl tls_,"
    "error fault failure malfunction,example sample,exclude skip omit ignore,extra additional spare,"
    "fan blower,fast quick rapid,fiber fibre,fill refill top-up replenish,"
    "find locate discover detect search scan,finish complete end,first initial original,fluid liquid,"
    "gauge gage,ground earth,happen occur,height tall high altitude,hot overheat temperature warm,"
    "housing casing enclosure cabinet,identical equal,immediate instant,include contain,"
    "increase raise boost,indicate signal report,information info,install mount fit assemble,"
    "interval period periodic frequency how-often regularly,lamp light led indicator,last final,"
    "leak drip seep,length long duration,license licence,lift hoist,liter litre,loosen unscrew undo slacken,"
    "lose lost loss,lubricate grease oil lubricant,mains utility wall-power line-power,"
    "maintenance servicing upkeep,manufacturer vendor maker brand,maximum max highest largest,meter metre,"
    "method approach technique,minimum min lowest smallest least,missing absent lack,"
    "monitor watch observe supervise,move transfer relocate migrate,name call rename,"
    "new recent latest newest,noise noisy loud sound,notification alert message,notify alert warn inform,"
    "obtain retrieve fetch download acquire,old ancient legacy obsolete previous former earlier,"
    "order sequence priority,outage blackout power-failure power-loss power-cut,part component piece,"
    "password passphrase credential secret,permanent persistent,permission right privilege access,"
    "picture image graph chart plot diagram,pipe tube hose,plug connector,press push,prevent avoid,"
    "problem issue trouble bug,program tool utility application software,protect guard secure,"
    "provide offer supply,purpose goal aim,recommend suggest advise prefer,record log write,"
    "refuse reject deny forbid block,reload reread refresh,remove delete erase clear discard,"
    "remove detach dismantle disassemble uninstall,repair fix mend remedy solve resolve,"
    "replace exchange swap renew substitute,require mandatory necessary,restart reboot reset,"
    "restore recover return come-back,restrict limit,rotate turn spin,run execute invoke call launch,"
    "rust corrosion,screen display panel,seal gasket,send transmit forward deliver,sensor probe detector,"
    "set specify define configure assign,setting option parameter directive,several multiple,"
    "show display print view list,shutdown shut-down halt power-off turn-off switch-off power-down,"
    "simple easy basic,simultaneous concurrent parallel,single individual separate,size dimension,"
    "small tiny little,socket outlet receptacle,specification spec,speed rpm velocity,"
    "start begin launch initiate,status state condition,stop halt terminate kill,store save keep hold,"
    "support handle,synchronize sync,tank reservoir vessel,temporary briefly momentary,"
    "test try simulate rehearse,tighten fasten torque,timeout expire expiry expiration,"
    "turn-on switch-on power-on power-up energize,type kind sort,update upgrade,user account login username,"
    "value reading measurement,vent bleed purge,version release revision,vibrate shake rattle,voltage volt,"
    "wait delay pause sleep,warranty guarantee,watt wattage,web browser html,weight weigh heavy mass,"
    "wet damp moisture humidity,whole entire full complete,width wide,worn wear,wrong incorrect invalid,"
    /* Of plants. */
    "breaker mcb mccb,cabinet cubicle enclosure switchboard,choke reactor inductor,contactor relay,"
    "conveyor belt,coolant glycol antifreeze,decelerate slow-down ramp-down,accelerate speed-up ramp-up,"
    "earth-leakage ground-fault rcd rccb gfci,emergency-stop estop,factory-setting default preset,"
    "ferrule crimp lug,filter strainer,gearbox gear-unit reducer transmission,hmi keypad operator-panel,"
    "inverter drive vfd vsd frequency-converter,limit-switch end-stop,nameplate rating-plate type-plate,"
    "plc controller cpu,shaft spindle axle,shield screen,terminal clamp,transmitter transducer sensor,"
    "trip fault alarm,";

/* "Stopped" is a form of "stop", "greasing" of "grease" and "copies" of "copy". */
static bool is_form_of(struct slice word, struct slice base)
{
    static const char *const endings[] = { "s", "es", "d", "ed", "ing", "ings", "ly", "ally", "ion", "ions" };
    size_t n = 0;
    while (n < word.n_bytes && n < base.n_bytes && word.text[n] == base.text[n])
        n++;
    if (n == word.n_bytes)
        return n == base.n_bytes;
    if (n < 3 || n + 1 < base.n_bytes)
        return false;
    if (n < base.n_bytes && base.text[n] == 'y' && word.text[n] == 'i')
        n++;
    else if (n < base.n_bytes && base.text[n] != 'e')
        return false;
    bool is_doubled = word.text[n - 1] == word.text[n];
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        if (slice_is(slice_from(word, n), endings[i]) ||
            (is_doubled && slice_is(slice_from(word, n + 1), endings[i])))
            return true;
    return false;
}

static struct slice up_to(const char *text, const char *ends)
{
    return (struct slice){ text, strcspn(text, ends) };
}

/* The term's words are parted by a space, and the entry's by a hyphen. */
static bool matches(const char *term, const char *entry)
{
    if (term[0] != entry[0])
        return false;
    struct slice word = up_to(term, " "), base = up_to(entry, "- ,");
    const char *term_end = term + word.n_bytes, *entry_end = entry + base.n_bytes;
    if (!is_form_of(word, base) || (*term_end == ' ') != (*entry_end == '-'))
        return false;
    return !*term_end || is_form_of(slice_of(term_end + 1), up_to(entry_end + 1, " ,"));
}

static const char *next_entry(const char *entry)
{
    return entry + strcspn(entry, " ,") + 1;
}

static void add_entry(struct synonyms *synonyms, const char *entry)
{
    if (synonyms->n_texts == MAX_SYNONYMS)
        return;
    char *text = synonyms->texts[synonyms->n_texts++];
    size_t n_bytes = strcspn(entry, " ,");
    for (size_t i = 0; i < n_bytes; i++)
        text[i] = (char)(entry[i] == '-' ? ' ' : entry[i]);
    text[n_bytes] = '\0';
}

bool thesaurus_find(struct synonyms *synonyms, const char *term)
{
    synonyms->n_texts = 0;
    for (const char *group = groups, *end; *group; group = end) {
        end = strchr(group, ',') + 1;
        const char *found = group;
        while (found < end && !matches(term, found))
            found = next_entry(found);
        for (const char *entry = group; found < end && entry < end; entry = next_entry(entry))
            if (entry != found)
                add_entry(synonyms, entry);
    }
    return synonyms->n_texts > 0;
}
