# The 201 classes of FLOAT (Singh et al., CVPR 2022), in the order of olafseg/OLAFSeg's tables.
# Those code the sides by number, so which is left and which is front is inferred.
on_top: [fliplate, bliplate]
parts:
  aeroplane: {body, engine, left wing: lwing, right wing: rwing, stern, tail, wheel}
  bicycle: {back wheel: bwheel, chainwheel, body: REST, front wheel: fwheel, handlebar, headlight,
    saddle}
  bird: {beak, head, left eye: leye, left foot: lfoot, left leg: lleg, left wing: lwing, neck,
    right eye: reye, right foot: rfoot, right leg: rleg, right wing: rwing, tail, torso}
  boat: {whole: REST}
  bottle: {body, cap}
  bus: {back plate: bliplate, back side: backside, door, front plate: fliplate,
    front side: frontside, headlight, left mirror: leftmirror, left side: leftside,
    right mirror: rightmirror, right side: rightside, roof: roofside, wheel, window}
  car: {back plate: bliplate, back side: backside, door, front plate: fliplate,
    front side: frontside, headlight, left mirror: leftmirror, left side: leftside,
    right mirror: rightmirror, right side: rightside, roof: roofside, wheel, window}
  cat: {head, left back leg: lbleg, left back paw: lbpa, left ear: lear, left eye: leye,
    left front leg: lfleg, left front paw: lfpa, neck, nose, right back leg: rbleg,
    right back paw: rbpa, right ear: rear, right eye: reye, right front leg: rfleg,
    right front paw: rfpa, tail, torso}
  chair: {whole: REST}
  cow: {head, left back lower leg: lblleg, left back upper leg: lbuleg, left ear: lear,
    left eye: leye, left front lower leg: lflleg, left front upper leg: lfuleg, left horn: lhorn,
    muzzle, neck, right back lower leg: rblleg, right back upper leg: rbuleg, right ear: rear,
    right eye: reye, right front lower leg: rflleg, right front upper leg: rfuleg,
    right horn: rhorn, tail, torso}
  diningtable: {whole: REST}
  dog: {head, left back leg: lbleg, left back paw: lbpa, left ear: lear, left eye: leye,
    left front leg: lfleg, left front paw: lfpa, muzzle, neck, nose, right back leg: rbleg,
    right back paw: rbpa, right ear: rear, right eye: reye, right front leg: rfleg,
    right front paw: rfpa, tail, torso}
  horse: {head, left back hoof: lbho, left back lower leg: lblleg, left back upper leg: lbuleg,
    left ear: lear, left eye: leye, left front hoof: lfho, left front lower leg: lflleg,
    left front upper leg: lfuleg, muzzle, neck, right back hoof: rbho, right back lower leg: rblleg,
    right back upper leg: rbuleg, right ear: rear, right eye: reye, right front hoof: rfho,
    right front lower leg: rflleg, right front upper leg: rfuleg, tail, torso}
  motorbike: {back wheel: bwheel, body: REST, front wheel: fwheel, handlebar, headlight, saddle}
  person: {hair, head, left ear: lear, left eye: leye, left eyebrow: lebrow, left foot: lfoot,
    left hand: lhand, left lower arm: llarm, left lower leg: llleg, left upper arm: luarm,
    left upper leg: luleg, mouth, neck, nose, right ear: rear, right eye: reye,
    right eyebrow: rebrow, right foot: rfoot, right hand: rhand, right lower arm: rlarm,
    right lower leg: rlleg, right upper arm: ruarm, right upper leg: ruleg, torso}
  pottedplant: {plant, pot}
  sheep: {head, left back lower leg: lblleg, left back upper leg: lbuleg, left ear: lear,
    left eye: leye, left front lower leg: lflleg, left front upper leg: lfuleg, left horn: lhorn,
    muzzle, neck, right back lower leg: rblleg, right back upper leg: rbuleg, right ear: rear,
    right eye: reye, right front lower leg: rflleg, right front upper leg: rfuleg,
    right horn: rhorn, tail, torso}
  sofa: {whole: REST}
  train: {coach back side: cbackside, coach front side: cfrontside, coach left side: cleftside,
    coach right side: crightside, coach roof: croofside, coach, head, head back side: hbackside,
    head front side: hfrontside, head left side: hleftside, head right side: hrightside,
    head roof: hroofside, headlight}
  tvmonitor: {frame: REST, screen}
