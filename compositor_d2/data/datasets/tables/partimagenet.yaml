# PartImageNet (He et al., ECCV 2022): each super-category's parts, in the order of their ids, and
# its ImageNet synsets. The dataset spells tyre as 'Tier'.
parts:
  quadruped: [head, body, foot, tail]
  biped: [head, body, hand, foot, tail]
  fish: [head, body, fin, tail]
  bird: [head, body, wing, foot, tail]
  snake: [head, body]
  reptile: [head, body, foot, tail]
  car: [body, tyre, side mirror]
  bicycle: [body, head, seat, tyre]
  boat: [body, sail]
  aeroplane: [head, body, engine, wing, tail]
  bottle: [mouth, body]
animals: [quadruped, biped, fish, bird, snake, reptile]
synsets:
  quadruped: {n02085782: Japanese spaniel, n02089867: Walker hound, n02090379: redbone,
    n02091831: Saluki, n02092339: Weimaraner, n02096177: cairn, n02096585: Boston bull,
    n02097474: Tibetan terrier, n02098105: soft-coated wheaten terrier, n02099601: golden retriever,
    n02100583: vizsla, n02101006: Gordon setter, n02101388: Brittany spaniel,
    n02102040: English springer, n02102973: Irish water spaniel, n02109525: Saint Bernard,
    n02109961: Eskimo dog, n02112137: chow, n02114367: timber wolf, n02120079: Arctic fox,
    n02124075: Egyptian cat, n02125311: cougar, n02128385: leopard, n02129604: tiger,
    n02130308: cheetah, n02132136: brown bear, n02133161: American black bear, n02134084: ice bear,
    n02134418: sloth bear, n02356798: fox squirrel, n02397096: warthog, n02403003: ox,
    n02408429: water buffalo, n02412080: ram, n02415577: bighorn, n02417914: ibex,
    n02422106: hartebeest, n02422699: impala, n02423022: gazelle, n02437312: Arabian camel,
    n02441942: weasel, n02442845: mink, n02443114: polecat, n02444819: otter, n02447366: badger,
    n02510455: giant panda}
  biped: {n02480495: orangutan, n02480855: gorilla, n02481823: chimpanzee, n02483362: gibbon,
    n02483708: siamang, n02484975: guenon, n02486261: patas, n02486410: baboon, n02487347: macaque,
    n02488702: colobus, n02489166: proboscis monkey, n02490219: marmoset, n02492035: capuchin,
    n02492660: howler monkey, n02493509: titi, n02493793: spider monkey, n02494079: squirrel monkey}
  fish: {n01440764: tench, n01443537: goldfish, n01484850: great white shark,
    n01491361: tiger shark, n01494475: hammerhead, n02071294: killer whale, n02514041: barracouta,
    n02536864: coho, n02607072: anemone fish, n02655020: puffer}
  bird: {n01608432: kite, n01614925: bald eagle, n01824575: coucal, n01828970: bee eater,
    n01843065: jacamar, n01855672: goose, n02002724: black stork, n02006656: spoonbill,
    n02009229: little blue heron, n02009912: American egret, n02017213: European gallinule,
    n02025239: ruddy turnstone, n02033041: dowitcher, n02058221: albatross}
  snake: {n01728572: thunder snake, n01728920: ringneck snake, n01729322: hognose snake,
    n01729977: green snake, n01734418: king snake, n01735189: garter snake, n01739381: vine snake,
    n01740131: night snake, n01742172: boa constrictor, n01744401: rock python,
    n01748264: Indian cobra, n01749939: green mamba, n01753488: horned viper,
    n01755581: diamondback, n01756291: sidewinder}
  reptile: {n01630670: common newt, n01632458: spotted salamander, n01641577: bullfrog,
    n01644373: tree frog, n01644900: tailed frog, n01664065: loggerhead,
    n01665541: leatherback turtle, n01667114: mud turtle, n01667778: terrapin,
    n01669191: box turtle, n01685808: whiptail, n01687978: agama, n01688243: frilled lizard,
    n01689811: alligator lizard, n01692333: Gila monster, n01693334: green lizard,
    n01694178: African chameleon, n01695060: Komodo dragon, n01697457: African crocodile,
    n01698640: American alligator}
  car: {n02701002: ambulance, n02814533: beach wagon, n02930766: cab, n03100240: convertible,
    n03417042: garbage truck, n03444034: go-kart, n03445924: golfcart, n03594945: jeep,
    n03670208: limousine, n03769881: minibus, n03770679: minivan, n03977966: police van,
    n04037443: racer, n04065272: recreational vehicle, n04146614: school bus, n04252225: snowplow,
    n04285008: sports car, n04465501: tractor, n04487081: trolleybus}
  bicycle: {n02835271: bicycle-built-for-two, n03785016: moped, n03791053: motor scooter,
    n03792782: mountain bike, n04482393: tricycle, n04509417: unicycle}
  boat: {n03947888: pirate, n04147183: schooner, n04483307: trimaran, n04612504: yawl}
  aeroplane: {n02690373: airliner, n04552348: warplane}
  bottle: {n02823428: beer bottle, n03937543: pill bottle, n03983396: pop bottle,
    n04557648: water bottle, n04591713: wine bottle}
